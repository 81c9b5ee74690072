package pins

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
)

func TestPinsOutliveAnOutageAndARestartAndKeepTheirOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		obstacle := filepath.Join(t.TempDir(), "dir")
		if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		s := boltstore.New(filepath.Join(obstacle, "db"))
		defer s.Close()
		book := New(s, zap.NewNop())
		put := func(key, owner string) {
			book.Put(store.Pin{Key: key, Owner: owner, Expires: time.Now().Add(time.Hour)})
		}
		owners := func(want string, down bool) {
			t.Helper()
			pins, err := book.Get(t.Context(), []string{"a", "b"})
			got := ""
			for _, pin := range pins {
				got += pin.Owner
			}
			if got != want || (err != nil) != down {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
		put("a", "1")
		put("a", "2")
		time.Sleep(time.Minute)
		owners("1", true)
		os.Remove(obstacle)
		put("b", "3")
		book.Close()

		book = New(s, zap.NewNop())
		defer book.Close()
		put("a", "4")
		time.Sleep(time.Second)
		owners("13", false)
		time.Sleep(time.Hour)
		owners("", false)
	})
}
