package jobs

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// What this file encodes is part of the store's format. A new field that
// restricts a job needs a new format, or an older release would ignore it.

// storedTerms, as JSON, is a queue's name.
type storedTerms struct {
	Route        string              `json:"route,omitempty"`
	Tenant       string              `json:"tenant,omitempty"`
	Class        string              `json:"class"`
	Model        string              `json:"model"`
	Path         string              `json:"path"`
	Priority     int                 `json:"priority,omitempty"`
	Requirements []storedRequirement `json:"require,omitempty"`
	SameRegion   bool                `json:"same_region,omitempty"`
	OptedIn      bool                `json:"opted_in,omitempty"`
	NoFailover   bool                `json:"no_failover,omitempty"`
	Only         []string            `json:"only,omitzero"` // empty allows no target; absent allows all
}

type storedRequirement struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
}

// storedRequest, as JSON, is a payload's first line. The body follows as it came.
type storedRequest struct {
	Owner  []byte      `json:"owner"`
	Host   string      `json:"host,omitempty"`
	Query  string      `json:"query,omitempty"`
	Header http.Header `json:"header,omitempty"`
}

func encodeTerms(t Terms) string {
	stored := storedTerms{
		Route: t.Route, Tenant: t.Tenant, Class: t.Class, Model: t.Model, Path: t.Path, Priority: t.Priority,
		SameRegion: t.SameRegion, OptedIn: t.OptedIn, NoFailover: t.NoFailover, Only: t.Only,
	}
	for _, r := range t.Requirements {
		stored.Requirements = append(stored.Requirements, storedRequirement{Key: r.Key, Values: r.Values})
	}
	name, _ := json.Marshal(stored) // strings and numbers always encode
	return string(name)
}

func decodeTerms(queue string) (Terms, error) {
	var s storedTerms
	if err := json.Unmarshal([]byte(queue), &s); err != nil {
		return Terms{}, err
	}
	t := Terms{
		Route: s.Route, Tenant: s.Tenant, Class: s.Class, Model: s.Model, Path: s.Path, Priority: s.Priority,
		SameRegion: s.SameRegion, OptedIn: s.OptedIn, NoFailover: s.NoFailover, Only: s.Only,
	}
	for _, r := range s.Requirements {
		t.Requirements = append(t.Requirements, admission.Requirement{Key: r.Key, Values: r.Values})
	}
	return t, nil
}

func encodePayload(s Submission) []byte {
	head, _ := json.Marshal(storedRequest{Owner: []byte(s.Owner), Host: s.Host, Query: s.Query, Header: s.Header})
	return bytes.Join([][]byte{head, s.Body}, []byte("\n"))
}

func decodeSubmission(queue string, payload []byte) (Submission, error) {
	terms, err := decodeTerms(queue)
	head, body, _ := bytes.Cut(payload, []byte("\n"))
	r := storedRequest{Header: http.Header{}}
	err = errors.Join(err, json.Unmarshal(head, &r))
	return Submission{Terms: terms, Owner: string(r.Owner), Host: r.Host, Query: r.Query, Header: r.Header, Body: body}, err
}

// digest gives text of one length for any bytes.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// scopedKey keeps one owner's idempotency keys apart from another's.
func scopedKey(owner, key string) string {
	if key == "" {
		return ""
	}
	return digest(digest(owner) + key)
}
