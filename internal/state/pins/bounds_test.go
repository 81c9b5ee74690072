package pins

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// shelf keeps pins in memory, since these tests need a great many.
type shelf struct {
	store.Store
	pins sync.Map
	down atomic.Bool
}

var errDown = errors.New("down")

func (s *shelf) PutPins(_ context.Context, pins []store.Pin, _ time.Time) error {
	if s.down.Load() {
		return errDown
	}
	for _, pin := range pins {
		s.pins.Store(pin.Key, pin)
	}
	return nil
}

func (s *shelf) Pins(_ context.Context, keys []string, _ time.Time) (pins []store.Pin, err error) {
	if s.down.Load() {
		return nil, errDown
	}
	for _, key := range keys {
		if pin, ok := s.pins.Load(key); ok {
			pins = append(pins, pin.(store.Pin))
		}
	}
	return pins, nil
}

func (s *shelf) has(key string) bool {
	_, ok := s.pins.Load(key)
	return ok
}

func putKey(book *Book, key string) {
	book.Put(store.Pin{Key: key, Expires: time.Now().Add(time.Hour)})
}

func finds(t *testing.T, book *Book, key string) bool {
	pins, _ := book.Get(t.Context(), []string{key})
	return len(pins) == 1
}

func TestTheCacheForgetsWhatIsNotUsedAndTheStoreKeepsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(shelf)
		book := New(s, zap.NewNop())
		defer book.Close()
		putKey(book, "used")
		putKey(book, "unused")
		for i := range 3 * generation {
			putKey(book, strconv.Itoa(i))
			if i%(generation/4) == 0 {
				time.Sleep(time.Second)
				finds(t, book, "used")
			}
		}
		time.Sleep(time.Second)

		s.down.Store(true)
		if used, unused := finds(t, book, "used"), finds(t, book, "unused"); !used || unused {
			t.Errorf("cached: the pin in use %t, the unused one %t", used, unused)
		}
		if held := len(book.recent) + len(book.older) + len(book.unwritten); held > 2*generation {
			t.Errorf("%d pins are in memory", held)
		}
		s.down.Store(false)
		if !finds(t, book, "unused") {
			t.Error("a pin was lost with its place in the cache")
		}
	})
}

func TestOnlySoManyPinsWaitForTheStoreAndTheRestAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(shelf)
		s.down.Store(true)
		core, logs := observer.New(zap.WarnLevel)
		book := New(s, zap.New(core))
		defer book.Close()
		long, last, excess := strings.Repeat("k", maxText+1), strconv.Itoa(maxUnwritten-1), strconv.Itoa(maxUnwritten)
		putKey(book, long)
		for i := range maxUnwritten + 2 {
			putKey(book, strconv.Itoa(i))
		}
		if !finds(t, book, excess) || finds(t, book, long) {
			t.Error("want the excess in the cache, and the long pin nowhere")
		}

		s.down.Store(false)
		time.Sleep(time.Minute)
		if !s.has("0") || !s.has(last) || s.has(excess) || s.has(long) {
			t.Errorf("want exactly the first %d pins in the store", maxUnwritten)
		}
		if logs.FilterField(zap.Int("pins", 3)).Len() != 1 {
			t.Errorf("want one warning of 3 dropped pins, got %v", logs.All())
		}
	})
}
