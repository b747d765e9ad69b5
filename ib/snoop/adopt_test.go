package snoop

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestAdopterCountsEachOverflowAsOneGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, s := newFake()
		defer s.Close()
		a := &Adopter{wards: newWards(nil, nil), repairer: &Repairer{deletes: newDeletes(deleterGID.GUID())}}
		for overflows := range 3 {
			require.EqualValues(t, overflows, a.Status().Gaps)
			for range fakeRingSize + 2 {
				k.emit(Sent, 1, byte(mad.ClassSA))
			}
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				synctest.Wait()
				cancel()
			}()
			require.ErrorIs(t, a.repairer.read(ctx, s), context.Canceled)
		}
	})
}
