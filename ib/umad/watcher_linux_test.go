package umad

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// watchPipe returns a watcher of port 2, and a function that raises events.
func watchPipe(t *testing.T) (*watcher, func(port uint64, kind uint32)) {
	h := newFakeHost(t)
	h.add("hca", 2, 1, nil)
	p := h.mustOpen("")
	events, kernel, err := os.Pipe()
	require.NoError(t, err)
	ibdev, err := os.Open(filepath.Join(h.class, "infiniband_mad/umad0/ibdev"))
	require.NoError(t, err)
	w := newWatcher(p, p.bound, &verbsContext{commands: -1, events: events, ibdev: ibdev})
	t.Cleanup(func() {
		assert.NoError(t, w.Close())
		assert.NoError(t, kernel.Close())
	})
	return w, func(port uint64, kind uint32) {
		var b [eventSize]byte
		binary.NativeEndian.PutUint64(b[:], port)
		binary.NativeEndian.PutUint32(b[8:], kind)
		_, err := kernel.Write(b[:])
		require.NoError(t, err)
	}
}

// drain returns the events before the device's end.
func drain(t *testing.T, w *watcher) (events []mad.Event) {
	<-w.ended
	for {
		e, err := w.Next(t.Context())
		if err != nil {
			require.ErrorIs(t, err, mad.ErrPortGone)
			return events
		}
		events = append(events, e)
	}
}

func TestWatcherKeepsOnlyPortEventsOfItsPort(t *testing.T) {
	w, raise := watchPipe(t)
	raise(1, 10)
	raise(2, 17)
	raise(2, 1)     // of a queue pair
	raise(2, 0x109) // only its low byte is a port event
	raise(2, 9)
	raise(0, eventDeviceFatal)
	assert.Equal(t, []mad.Event{mad.EventClientReregister, mad.EventPortActive}, drain(t, w))
}

func TestUnreadWatcherStaysSmallAndKeepsTheLastOfEachEvent(t *testing.T) {
	w, raise := watchPipe(t)
	raise(2, 17)
	for range 500 {
		raise(2, 10)
		raise(2, 9)
	}
	raise(0, eventDeviceFatal)
	events := drain(t, w)
	assert.LessOrEqual(t, len(events), maxQueued)
	assert.Equal(t, mad.EventClientReregister, events[0])
	assert.Equal(t, []mad.Event{mad.EventPortError, mad.EventPortActive}, events[len(events)-2:])
}

func TestPKeyChangeDropsTheCachedTable(t *testing.T) {
	w, raise := watchPipe(t)
	_, err := w.port.PKeys()
	require.NoError(t, err)
	raise(2, uint32(mad.EventPKeyChange))
	_, err = w.Next(t.Context())
	require.NoError(t, err)
	assert.Nil(t, w.port.bound.pkeys.Load())
}

func TestNextEndsWithItsContextAndWithClose(t *testing.T) {
	w, _ := watchPipe(t)
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, err := w.Next(ctx)
	assert.Equal(t, context.Canceled, err)
	go w.Close()
	_, err = w.Next(t.Context())
	assert.ErrorIs(t, err, mad.ErrClosed)
}
