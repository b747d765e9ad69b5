package agent

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/refs"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

func TestClassify(t *testing.T) {
	require.Equal(t, table.Done, classify(nil))
	for want, errs := range map[table.Verdict][]error{
		table.Denied:    {sa.StatusInvalid, kind.ErrConflict, sa.ErrTruncated, refs.ErrUndroppable},
		table.NotYet:    {kind.Reword("", kind.ErrNoGroup, sa.StatusInvalid), sa.StatusNoResources, mad.ErrMethodInUse, errNoReports},
		table.Withdrawn: {table.ErrWithdrawn, context.Canceled},
		table.Silent:    {mad.ErrTimeout, mad.ErrMalformed, mad.StatusBusy, mad.StatusUnsupportedAttr, mad.ErrPortDown},
	} {
		for _, err := range errs {
			require.Equal(t, want, classify(&mad.OpError{Op: "Set", Err: err}), "%v", err)
		}
	}
}
