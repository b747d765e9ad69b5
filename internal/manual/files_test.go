package manual

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// filesEnding returns the text of the files that have a suffix, by path. It skips what the go command skips.
func filesEnding(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		ignored := d.Name() == "testdata" || strings.ContainsAny(d.Name()[:1], "._")
		if d.IsDir() && ignored {
			return fs.SkipDir
		}
		if !d.IsDir() && !ignored && strings.HasSuffix(path, suffix) {
			text, err := fs.ReadFile(repository, path)
			files[path] = strings.ReplaceAll(string(text), "\r", "")
			return err
		}
		return nil
	}))
	require.NotEmpty(t, files)
	return files
}

// splitPage returns a page's text outside code fences, and its blocks of Go.
func splitPage(page string) (prose string, goBlocks []string) {
	for i, part := range strings.Split(page, "```") {
		if i%2 == 0 {
			prose += part
		} else if language, code, _ := strings.Cut(part, "\n"); strings.HasPrefix(strings.ToLower(strings.TrimSpace(language)), "go") {
			goBlocks = append(goBlocks, code)
		}
	}
	return prose, goBlocks
}
