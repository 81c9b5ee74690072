package qualify

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func TestSuggestionsLeaveOutTheQueue(t *testing.T) {
	v, random := server{slots: 4, firstToken: 300 * time.Millisecond, streamed: 2 * time.Second}, rand.New(rand.NewPCG(1, 1))
	var steps []*step
	for level := 1; level <= 16; level *= 2 {
		steps = append(steps, v.step(level, random))
	}
	if got := fmt.Sprint(suggestions(steps, conclude(steps).Capacity, true)); got != "[{ttft p95 600ms 300ms 4} {total p95 5s 2300ms 4}]" {
		t.Errorf("got %s", got)
	}
	if got := fmt.Sprint(suggestions(steps, 0, false)); got != "[{total p95 5s 2300ms 1}]" {
		t.Errorf("with no stream and no capacity: got %s", got)
	}
}
