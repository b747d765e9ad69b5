package agent

import (
	"context"
	"io"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// Repair has the client repair other programs' Deletes, until the result is closed.
func Repair(ctx context.Context, client *ib.Client) (io.Closer, error) {
	return snoop.RepairDeletes(ctx, client)
}

// repairDeletes restores what other programs delete, where this process may use eBPF. The agent is of use without.
func (d *daemon) repairDeletes(ctx context.Context, client *ib.Client) (stop func()) {
	log := d.log.With("port", client.Port().Name())
	repairer, err := d.Repair(ctx, client)
	if err != nil {
		log.Info("only the probe will find what other programs delete", "why", mad.Cause(err))
		return func() {}
	}
	log.Info("watching for other programs' deletes")
	return func() { _ = repairer.Close() }
}
