package telemetry

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// labels holds a series' values, in the order of its family's label names.
type labels [6]string

// family is one metric. It finds a series without allocating, and has only those that a loaded configuration names.
type family[Series any] struct {
	*prometheus.MetricVec
	labelNames []string
	create     func(values ...string) Series
	// unseen is never exported. It takes what a request reports after a reload has removed its target, class, model or tenant.
	unseen Series

	mu     sync.RWMutex
	series map[labels]Series
}

// families lists every metric. It is complete once the package is initialized.
var families []interface {
	prometheus.Collector
	prune()
}

func newCounter(name, help string, labelNames ...string) *family[prometheus.Counter] {
	options := prometheus.CounterOpts{Name: MetricPrefix + name, Help: help}
	vec := prometheus.NewCounterVec(options, labelNames)
	return newFamily(vec.MetricVec, labelNames, vec.WithLabelValues, prometheus.NewCounter(options))
}

func newHistogram(name, help string, buckets []float64, labelNames ...string) *family[prometheus.Observer] {
	options := prometheus.HistogramOpts{Name: MetricPrefix + name, Help: help, Buckets: buckets}
	vec := prometheus.NewHistogramVec(options, labelNames)
	return newFamily[prometheus.Observer](vec.MetricVec, labelNames, vec.WithLabelValues, prometheus.NewHistogram(options))
}

func newFamily[Series any](vec *prometheus.MetricVec, labelNames []string, create func(...string) Series, unseen Series) *family[Series] {
	f := &family[Series]{MetricVec: vec, labelNames: labelNames, create: create, unseen: unseen, series: make(map[labels]Series)}
	families = append(families, f)
	return f
}

// with returns a series, which starts at 0.
func (f *family[Series]) with(values labels) Series {
	f.mu.RLock()
	series, found := f.series[values]
	f.mu.RUnlock()
	if found {
		return series
	}
	return f.add(values)
}

// add is apart from with because its argument moves to the heap.
func (f *family[Series]) add(values labels) Series {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !loaded.allows(f.labelNames, values) {
		return f.unseen
	}
	series := f.create(values[:len(f.labelNames)]...)
	f.series[values] = series
	return series
}

// prune deletes the series that no loaded configuration names.
func (f *family[Series]) prune() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for values := range f.series {
		if !loaded.allows(f.labelNames, values) {
			delete(f.series, values)
			f.DeleteLabelValues(values[:len(f.labelNames)]...)
		}
	}
}
