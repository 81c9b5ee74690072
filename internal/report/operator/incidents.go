package operator

import (
	"io"
	"net/http"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/incident"
)

// Incidents is the answer of the incidents route.
type Incidents struct {
	// Incidents holds the newest first.
	Incidents []incident.Report `json:"incidents"`
	// StoreError is set if the store could not be read. Only this process's reports are then listed.
	StoreError string `json:"store_error,omitempty"`
}

func (c call) incidents() error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	reports, err := c.backend.Incidents(c.r.Context())
	list, note := Incidents{Incidents: reports[:min(limit, len(reports))]}, ""
	if err != nil {
		list.StoreError, note = err.Error(), "\nThe store cannot be read, so earlier reports are missing.\n"
	}
	var text string
	switch format := c.r.URL.Query().Get("format"); format {
	case "", "json":
		return c.reply(list)
	case "text":
		c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		text = incident.Text(list.Incidents)
	case "markdown":
		c.w.Header().Set("Content-Type", "text/markdown; charset=utf-8")
		text = incident.Markdown(list.Incidents)
	default:
		return Errorf(http.StatusBadRequest, "format is %q; use json, text or markdown", format)
	}
	_, _ = io.WriteString(c.w, text+note) // a caller that has left cannot be told
	return nil
}
