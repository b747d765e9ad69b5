package inflight_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/internal/inflight"
)

func TestOverdueRequestsMakeRoomAWindowAtATimeAndUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := inflight.NewWindow(2, 3, 8*time.Second)
		var mu sync.Mutex
		var starts []float64
		left, began := 7, time.Now()
		take := func() bool {
			mu.Lock()
			defer mu.Unlock()
			left--
			return left >= 0
		}
		w.Start(func() {
			for take() {
				assert.NoError(t, w.Do(t.Context(), func() error {
					mu.Lock()
					starts = append(starts, time.Since(began).Seconds())
					mu.Unlock()
					time.Sleep(time.Minute)
					return nil
				}))
			}
		})
		w.Wait()
		assert.Equal(t, []float64{0, 0, 1, 1, 2, 60, 60}, starts)
	})
}
