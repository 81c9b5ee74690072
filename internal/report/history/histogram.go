package history

import (
	"math"
	"strconv"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// The buckets divide each doubling from 1/1024 to 64 times the limit into 16.
const (
	smallestShare = 1.0 / 1024
	doublings     = 16
	bucketBits    = 4
	// A float's exponent and the first bits of its fraction number its bucket.
	bucketShift = 52 - bucketBits
)

// histogram counts times as shares of an objective's limit. The limit is the
// edge of a bucket, so a tail never shows on the wrong side of it.
type histogram struct {
	percentile string
	limit      telemetry.Millis
	samples    int
	longest    telemetry.Millis
	buckets    [doublings << bucketBits]uint32
}

func (h *histogram) add(taken telemetry.Millis, objective *telemetry.Attainment) {
	if h.limit != objective.Limit && !objective.Auto || h.percentile != objective.Percentile {
		// Either the step is new, or a reload has changed the objective.
		*h = histogram{percentile: objective.Percentile, limit: objective.Limit}
	}
	// Taking 1 off puts a time on an edge, such as the limit itself, in the bucket below.
	above := int64(math.Float64bits(max(float64(taken/h.limit), 0))) - int64(math.Float64bits(smallestShare)) - 1
	h.buckets[min(max(above>>bucketShift, 0), int64(len(h.buckets)-1))]++
	h.samples++
	h.longest = max(h.longest, taken)
}

// tail is the objective's percentile, at most a sixteenth too high. It needs a sample.
func (h *histogram) tail() telemetry.Millis {
	percentile, _ := strconv.ParseFloat(strings.TrimPrefix(h.percentile, "p"), 64)
	wanted := int(math.Ceil(float64(h.samples) * percentile / 100))
	for i, count := range h.buckets[:len(h.buckets)-1] {
		wanted -= int(count)
		if wanted <= 0 {
			edge := math.Float64frombits(math.Float64bits(smallestShare) + uint64(i+1)<<bucketShift)
			return min(h.limit*telemetry.Millis(edge), h.longest)
		}
	}
	return h.longest
}
