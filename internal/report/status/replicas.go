package status

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// Replica is one of the servers behind a target.
type Replica struct {
	Address string        `json:"address"`
	State   replica.State `json:"state"`
	// Reason says why it is aside, and is otherwise empty.
	Reason string `json:"reason"`
	// InFlight counts this instance's calls. Waiting is the replica's own queue, if its gauges are read.
	InFlight int `json:"in_flight"`
	Waiting  int `json:"waiting"`
}

// Replicas describes a target's, in order of address. It is nil for a target that is one server.
func Replicas(target *upstream.Client, now time.Time) []Replica {
	if target.Replicas == nil {
		return nil
	}
	return convert(target.Replicas.Status(now), func(s replica.Status) Replica { return Replica(s) })
}

// CountReplicas counts those in one state.
func (t Target) CountReplicas(state replica.State) (count int) {
	for _, r := range t.Replicas {
		if r.State == state {
			count++
		}
	}
	return count
}
