package manual

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	prose, _ := splitPage(page)
	for _, m := range heading.FindAllStringSubmatch(prose, -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadToAFileAndHeading(t *testing.T) {
	pages := filesEnding(t, ".md")
	checked := 0
	for name, page := range pages {
		prose, _ := splitPage(page)
		for _, m := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose, ""), -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			checked++
			file, anchor, _ := strings.Cut(m[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			_, err := fs.Stat(repository, target)
			if assert.NoError(t, err, "%s links to %s", name, m[1]) && anchor != "" {
				assert.Contains(t, anchors(pages[target]), anchor, "%s links to %s", name, m[1])
			}
		}
	}
	require.NotZero(t, checked)
}

func TestREADMEListsEveryPage(t *testing.T) {
	pages := filesEnding(t, ".md")
	for name := range pages {
		if path.Dir(name) == "docs" {
			assert.Contains(t, pages["README.md"], "]("+name+") |", "the README's table lacks %s", name)
		}
	}
}

func TestArchitectureListsEveryInternalPage(t *testing.T) {
	const index = "docs/internals/architecture.md"
	pages := filesEnding(t, ".md")
	for name := range pages {
		if path.Dir(name) == path.Dir(index) && name != index {
			assert.Contains(t, pages[index], "]("+path.Base(name)+") |", "the table in %s lacks %s", index, name)
		}
	}
}

func TestPagesNamedInSourcesExist(t *testing.T) {
	mention := regexp.MustCompile(`\bdocs/[\w/-]+\.md\b`)
	checked := 0
	for _, suffix := range []string{".go", ".c", ".service", ".yaml"} {
		for name, text := range filesEnding(t, suffix) {
			for _, page := range mention.FindAllString(text, -1) {
				checked++
				_, err := fs.Stat(repository, page)
				assert.NoError(t, err, "%s names %s", name, page)
			}
		}
	}
	require.NotZero(t, checked)
}
