package manual

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryFailureFromTheFieldHasATestThatRunsWithoutTheLab(t *testing.T) {
	const cases = 22
	tested := map[string]bool{}
	declaration := regexp.MustCompile(`(?m)^func TestField(\d\d)\w+\(`)
	for _, text := range filesEnding(t, "_test.go") {
		for _, m := range declaration.FindAllStringSubmatch(text, -1) {
			tested[m[1]] = true
		}
	}
	rows := regexp.MustCompile(`(?m)^\| (\d\d) \|`).FindAllStringSubmatch(filesEnding(t, ".md")["docs/internals/testing.md"], -1)
	require.GreaterOrEqual(t, len(rows), cases, "rows in docs/internals/testing.md")
	for i, row := range rows {
		assert.Equal(t, fmt.Sprintf("%02d", i+1), row[1])
		assert.True(t, tested[row[1]], "there is no TestField%s...", row[1])
		delete(tested, row[1])
	}
	assert.Empty(t, tested, "these cases are not in docs/internals/testing.md")
}
