package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// journalOf returns the journal after a story, and how many records the SA has then.
func journalOf(t *testing.T, story func(w *world)) (journal []byte, held int) {
	simulate(t, testfabric.Config{}, func(w *world) {
		story(w)
		var err error
		journal, err = w.folder.Process().Read("journal.1")
		require.NoError(t, err)
		held = w.held()
	})
	return journal, held
}

func TestLeftoversAreWhatTheSAStillHas(t *testing.T) {
	for name, c := range map[string]struct {
		story func(w *world)
		want  int
	}{
		"killed": {func(w *world) { w.program().Kill() }, 3},
		"closed": {func(w *world) { require.NoError(t, w.program().Close()) }, 0},
		"closed after a failover": {func(w *world) {
			p := w.program()
			w.StopSM()
			w.StartSM(3)
			settle(agent.AgentPatience)
			require.NoError(t, p.Close())
		}, 0},
		"killed after a release": {func(w *world) {
			p := w.program()
			r, err := p.RegisterService(w.t.Context(), ib.Service{ID: 7, Name: "brief"})
			require.NoError(t, err)
			require.NoError(t, r.Close())
			settle(agent.AgentPatience)
			p.Kill()
		}, 3},
		"closed in an outage": {func(w *world) {
			p := w.program()
			w.PauseSM()
			require.Error(t, p.Close())
		}, 3},
	} {
		journal, held := journalOf(t, c.story)
		require.Equal(t, c.want, held, name)

		dir := t.TempDir()
		folder := filepath.Join(dir, "00000000000000ab")
		require.NoError(t, os.Mkdir(folder, 0o700))
		for file, content := range map[string][]byte{"epoch.10": nil, "journal.9": nil, "journal.10": append(journal, 0, 90, 1)} {
			require.NoError(t, os.WriteFile(filepath.Join(folder, file), content, 0o600))
		}
		assert.Equal(t, c.want, agent.CountLeftovers(dir, 0xab), name)
		assert.Zero(t, agent.CountLeftovers(dir, 0xac))
	}
}
