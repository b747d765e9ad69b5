package portwatch_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// watch gives story a fabric, and a function that lets time pass and returns the changes of node 1 so far.
func watch(t *testing.T, story func(t *testing.T, f *testfabric.Fabric, after func(time.Duration) []portwatch.Change)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(testfabric.Config{})
		t.Cleanup(func() { require.NoError(t, f.Close()) })
		changes := make(chan portwatch.Change, 100)
		w := portwatch.Start(f.Port(1))
		defer w.Close()
		w.Subscribe(func(c portwatch.Change) { changes <- c })
		_, cancel := w.Subscribe(func(portwatch.Change) { t.Error("a cancelled subscriber was called") })
		cancel()
		story(t, f, func(d time.Duration) (seen []portwatch.Change) {
			time.Sleep(d)
			for synctest.Wait(); len(changes) > 0; {
				seen = append(seen, <-changes)
			}
			return seen
		})
	})
}

func TestOnlyEventsAndChangesAreReported(t *testing.T) {
	watch(t, func(t *testing.T, f *testfabric.Fabric, after func(time.Duration) []portwatch.Change) {
		f.Event(1, mad.EventGIDChange) // an alias GUID
		require.Empty(t, after(time.Minute))

		f.Event(1, mad.EventClientReregister)
		changes := after(0)
		require.Len(t, changes, 1)
		require.True(t, changes[0].Disrupts())

		f.StartSM(2, testfabric.Silent, testfabric.NoSMChange)
		changes = after(4 * portwatch.Tick)
		require.Len(t, changes, 1)
		require.Equal(t, f.LID(2), changes[0].New.Attr.SMLID)
	})
}

func TestRemovalIsToldEvenIfTheDeviceIsBackAndItsEventsComeLater(t *testing.T) {
	watch(t, func(t *testing.T, f *testfabric.Fabric, after func(time.Duration) []portwatch.Change) {
		f.SetEventSource(1, false)
		f.Unplug(1)
		f.Plug(1)
		changes := after(2 * portwatch.Tick)
		require.ErrorIs(t, changes[0].New.Err, mad.ErrPortGone)
		last := changes[len(changes)-1].New
		require.True(t, last.Usable())
		require.Error(t, last.NoEvents)

		f.SetEventSource(1, true)
		changes = after(portwatch.Tick)
		require.Len(t, changes, 1)
		require.NoError(t, changes[0].New.NoEvents)
		require.False(t, changes[0].Disrupts())
	})
}

func TestRefreshFindsASilentChangeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(testfabric.Config{})
		defer f.Close()
		w := portwatch.Start(f.Port(1))
		defer w.Close()
		changes := make(chan portwatch.Change, 1)
		w.Subscribe(func(c portwatch.Change) { changes <- c })
		began := time.Now()
		for _, home := range []int{2, 3} {
			f.StartSM(home, testfabric.Silent, testfabric.NoSMChange)
			w.Refresh()
			require.Equal(t, f.LID(home), (<-changes).New.Attr.SMLID)
		}
		require.Zero(t, time.Since(began))
	})
}
