package umad

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestField20SysfsCountersAreAbsentOrSaturatedWhereTheyMayBe(t *testing.T) {
	dir := t.TempDir()
	_, err := readCounters(dir)
	require.ErrorContains(t, err, "gives none")
	for _, step := range []struct{ file, text, want string }{
		{"port_rcv_data", "4294967295", ">4294967295 - - -"},
		{"symbol_error", "N/A (no PMA)", ">4294967295 - - -"},
		{"port_xmit_wait", "0", ">4294967295 - - -"},
		{"link_downed", "255", ">4294967295 - >255 -"},
		{"port_xmit_wait", "7", ">4294967295 - >255 7"},
		{"unicast_rcv_packets", "0", "4294967295 - >255 7"},
		{"symbol_error", "70000", "4294967295 70000 >255 7"},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, step.file), []byte(step.text+"\n"), 0o600))
		c, err := readCounters(dir)
		require.NoError(t, err)
		assert.Equal(t, step.want, fmt.Sprint(c.Get(mad.PortRcvData), c.Get(mad.SymbolErrorCounter), c.Get(mad.LinkDownedCounter), c.Get(mad.PortXmitWait)), step)
	}
}

func TestRefusedErrorCountersAreLeftAloneForAnHour(t *testing.T) {
	dir := t.TempDir()
	set := func(file, text string) {
		path := filepath.Join(dir, file)
		require.NoError(t, os.RemoveAll(path))
		if text == "fails" {
			require.NoError(t, os.Mkdir(path, 0o700))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		}
	}
	synctest.Test(t, func(t *testing.T) {
		for i, step := range []struct {
			after                 time.Duration
			traffic, errors, want string
		}{
			{0, "fails", "fails", "- -"},
			{0, "5", "1", "5 1"}, // the adapter was being reset
			{0, "6", "fails", "6 -"},
			{59 * time.Minute, "7", "2", "7 -"},
			{time.Minute, "8", "2", "8 2"},
		} {
			time.Sleep(step.after)
			set("port_rcv_data", step.traffic)
			set("symbol_error", step.errors)
			c, err := readCounters(dir)
			assert.Equal(t, i == 0, err != nil, err)
			assert.Equal(t, step.want, fmt.Sprint(c.Get(mad.PortRcvData), c.Get(mad.SymbolErrorCounter)), step)
		}
	})
}
