package agent

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

func TestAdoptionsAreReadOnlyFromALiveAgent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	requireRead := func(want *snoop.AdopterStatus) {
		t.Helper()
		got, err := readAdoptions(t.Context(), path)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	requireRead(nil)
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	dead.SetUnlinkOnClose(false)
	require.NoError(t, dead.Close())
	requireRead(nil)

	status := snoop.AdopterStatus{Gaps: 2, Adoptions: []snoop.Adoption{
		{PID: 7, Command: "feed", MGID: ib.MustParseGID("ff12::1"), JoinState: ib.SendOnlyFullMember},
	}}
	listener, err := listenForStatus(t.Context(), path)
	require.NoError(t, err)
	defer serveAdoptions(listener, func() snoop.AdopterStatus { return status })()
	_, err = listenForStatus(t.Context(), path)
	require.ErrorContains(t, err, "another ibsa agent")
	requireRead(&status)
}
