package jobs

import (
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
)

// storedJob is in the version 1 file twice: completed under the key "done", and queued.
var storedJob = Submission{
	Terms: Terms{
		Route: "r", Tenant: "acme", Class: "batch", Model: "m", Path: "/v1/embeddings", Priority: 3, SameRegion: true, NoFailover: true,
		Requirements: []admission.Requirement{{Key: "region", Values: []string{"eu"}}}, Only: []string{},
	},
	Owner: "\xffme", Host: "h", Query: "beta=true", Header: http.Header{"Accept": {"*/*"}}, Body: []byte("{\n}"),
}

// The file must never be regenerated: it stands for the stores that users have.
func TestAVersion1FileOpensWholeAndGrows(t *testing.T) {
	r, path, now := &rig{T: t}, filepath.Join(t.TempDir(), "db"), time.Unix(1, 0)
	file, err := os.Open("testdata/store-v1.db.gz")
	r.want(err, nil)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	r.want(err, nil)
	data, _ := io.ReadAll(unzipped)
	r.want(os.WriteFile(path, data, 0o600), nil)
	grown := boltstore.New(path)
	spent := store.Batch{Instance: "a", Sequence: 1, Entries: []store.Entry{{Key: "spent", Add: 7, Expires: time.Unix(4e9, 0)}}}
	_, err = grown.Post(t.Context(), spent, now)
	r.want(err, nil)
	r.want(grown.PutReport(t.Context(), "1", []byte("report"), 1), nil)
	r.want(grown.Close(), nil)

	s := boltstore.New(path)
	defer s.Close()
	balance, _ := s.Post(t.Context(), store.Batch{Instance: "b", Sequence: 1, Entries: []store.Entry{{Key: "spent"}}}, now)
	r.want(balance.Sums[0], int64(7))
	reports, _ := s.Reports(t.Context())
	r.want(string(reports[0]), "report")

	service := New(s, zap.NewNop())
	view, err := service.Find(t.Context(), storedJob.Owner, "done", [32]byte{}, nil)
	r.want(err, nil)
	view, _ = service.Get(t.Context(), storedJob.Owner, view.ID, nil)
	r.want(view.Status, store.Completed)
	r.want(string(view.Response.Body), "ok")
	survey, _ := s.Survey(t.Context())
	claim, _ := s.Claim(t.Context(), survey.Queues[0].Name, now, leaseTerm)
	job, _ := decodeSubmission(claim.Job.Queue, claim.Payload)
	r.want(reflect.DeepEqual(job, storedJob), true)
	pins, _ := s.Pins(t.Context(), []string{"resp"}, now)
	drains, _ := s.Drains(t.Context())
	r.want(pins[0], store.Pin{Key: "resp", Owner: "acme", Target: "east", Expires: time.Unix(4e9, 0)})
	r.want(drains[0], "west")
}
