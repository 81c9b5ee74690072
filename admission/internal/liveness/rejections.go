package liveness

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// clearedFor is how long words that proved to be a caller's fault are believed without another check.
const clearedFor = 5 * time.Second

// Blame says whose fault a rejection is.
type Blame uint8

// The blames.
const (
	Undecided Blame = iota
	OnRequest
	OnTarget
)

// Subject is what a call asks for. A target may refuse one and serve another.
type Subject struct{ Model, API string }

// Rejection is a call that the target refused in words that nobody knows.
type Rejection struct {
	Subject
	SentAt time.Time
	// Wording is a hash of those words. Caller is 0 unless callers can be told apart.
	Wording, Caller uint64
}

// Rejections tells a target that refuses everything from a request that any target would refuse.
type Rejections struct {
	// accepted is the last call that was answered, and refused the last probe that was not.
	accepted, refused sent
	clearedWording    uint64
	clearedAt         time.Time
	// run counts the rejections since an answer. onlyCaller sent them all, or is 0.
	run        int
	onlyCaller uint64
}

type sent struct {
	Subject
	at time.Time
}

func (s sent) follows(r Rejection) bool { return s.Subject == r.Subject && !s.at.Before(r.SentAt) }

// Accepted takes a call or a probe that was answered.
func (r *Rejections) Accepted(subject Subject, sentAt time.Time) {
	if subject != r.accepted.Subject || sentAt.After(r.accepted.at) {
		r.accepted, r.run = sent{subject, sentAt}, 0
	}
}

// ProbeRefused takes a probe that is known to be good, and that failed.
func (r *Rejections) ProbeRefused(subject Subject, sentAt time.Time) {
	r.refused = sent{subject, sentAt}
}

// Add counts a rejection, once.
func (r *Rejections) Add(rejection Rejection) {
	if r.run == 0 {
		r.onlyCaller = rejection.Caller
	} else if r.onlyCaller != rejection.Caller {
		r.onlyCaller = 0
	}
	r.run++
}

// Pending reports whether there has been a rejection since the last answer.
func (r *Rejections) Pending() bool { return r.run > 0 }

// Blame is Undecided only if a probe can be had, and neither it nor another call has yet told.
func (r *Rejections) Blame(rejection Rejection, canProbe bool, now time.Time) Blame {
	switch {
	case r.accepted.follows(rejection):
		r.clearedWording, r.clearedAt = rejection.Wording, now
		return OnRequest
	case r.refused.follows(rejection):
		return OnTarget
	case canProbe && (r.clearedWording != rejection.Wording || !stats.Within(r.clearedAt, now, clearedFor)):
		return Undecided
	case !canProbe && r.run >= run && r.onlyCaller == 0:
		return OnTarget
	}
	return OnRequest
}
