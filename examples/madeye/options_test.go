package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

func FuzzCommandLine(f *testing.F) {
	f.Add("--class sa,0x07 --attr PathRecord --port mlx5_0/1 --failed --buffer 4")
	f.Add("-w - in.pcap --count 3 --json")
	f.Fuzz(func(t *testing.T, line string) {
		o, err := parseOptions(strings.Split(line, " "))
		if err == nil {
			cfg := o.filter.config()
			require.True(t, cfg.Traffic || cfg.Failures, "there is something to watch")
		}
		var report strings.Builder
		cli.Report(&report, "madeye", err)
		for line := range strings.SplitSeq(report.String(), "\n") {
			require.Equal(t, mad.Printable(line), line)
		}
	})
}
