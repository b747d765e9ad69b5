package manual

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wholeLines drops indentation, and puts a line end at both ends so that only whole lines match.
func wholeLines(code string) string {
	lines := strings.Split(strings.TrimSpace(code), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}

func TestGoInTheManualIsAnExcerptOfCompiledCode(t *testing.T) {
	var sources []string
	for _, text := range filesEnding(t, ".go") {
		if !strings.HasPrefix(text, "//go:build ignore") {
			sources = append(sources, wholeLines(text))
		}
	}
	checked := 0
	for name, page := range filesEnding(t, ".md") {
		_, blocks := splitPage(page)
		for _, block := range blocks {
			checked++
			excerpt := wholeLines(block)
			assert.True(t, slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, excerpt) }),
				"no .go file has these lines of %s:\n%s", name, block)
		}
	}
	require.NotZero(t, checked)
}

func TestEveryPublicPackageHasDocumentationAndAnExample(t *testing.T) {
	example := regexp.MustCompile(`(?m)^func Example\w*\(\)`)
	files := filesEnding(t, ".go")
	hasExample := map[string]bool{}
	for name, text := range files {
		if dir := path.Dir(name); strings.HasPrefix(name, "ib/") && !strings.Contains(name, "/internal/") {
			hasExample[dir] = hasExample[dir] || strings.HasSuffix(name, "_test.go") && example.MatchString(text)
		}
	}
	require.Contains(t, hasExample, "ib")
	for _, dir := range slices.Sorted(maps.Keys(hasExample)) {
		assert.True(t, hasExample[dir], "%s has no Example", dir)
		assert.Contains(t, files[dir+"/doc.go"], "// Package "+path.Base(dir)+" ", "%s/doc.go does not describe it", dir)
	}
}
