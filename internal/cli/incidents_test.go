package cli

import (
	"errors"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/incident"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
)

func TestIncidentsInEachFormat(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	expectInOrder(t, d.run("incidents"), "No incident is on record.")

	d.Reports = []incident.Report{{ID: "newer", Instance: "pod\x1b[2J", Rescued: 7}, {ID: "older"}}
	d.ReportsError = errors.New("no answer from Redis")
	expectInOrder(t, d.run("incidents"), "Incident newer on pod\uFFFD[2J", "7 rescued", "Incident older")
	expectInOrder(t, d.run("incidents", "--markdown"), "## Incident newer", "- **Requests:**")
	expectInOrder(t, d.run("incidents", "--json", "--limit", "1"), `"id": "newer"`, `"store_error": "no answer from Redis"`)
}
