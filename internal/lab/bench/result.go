package bench

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// Figure is one measure over the rounds.
type Figure struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	// Ratio is the median of the rounds' ratios to bare Caddy. It is 0 where there is none.
	Ratio float64 `json:"ratio,omitempty"`
}

// Result is one proxy under one workload.
type Result struct {
	Workload string `json:"workload"`
	Proxy    Proxy  `json:"proxy"`
	// Requests counts the measured answers, every one of which was whole.
	Requests int     `json:"requests"`
	CPU      *Figure `json:"cpu_us"`
	// Added and AddedP99 are absent for open streams, and OfStream for all else.
	Added    *Figure `json:"added_first_token_us,omitempty"`
	AddedP99 *Figure `json:"added_first_token_p99_us,omitempty"`
	Memory   *Figure `json:"resident_bytes"`
	OfStream *Figure `json:"bytes_per_stream,omitempty"`
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func p99(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)-1)*99/100]
}

// figure pairs each round with bare Caddy's same round, which met much the same machine.
func figure(own, bare []reading, measure func(reading) float64) *Figure {
	var values, ratios []float64
	for round, got := range own {
		if values = append(values, measure(got)); bare != nil && measure(bare[round]) > 0 {
			ratios = append(ratios, measure(got)/measure(bare[round]))
		}
	}
	f := &Figure{Median: median(values), Min: slices.Min(values), Max: slices.Max(values)}
	if len(ratios) == len(values) {
		f.Ratio = median(ratios)
	}
	return f
}

func summarize(w Workload, proxies []Proxy, readings map[Proxy][]reading) []Result {
	var results []Result
	for _, proxy := range proxies {
		own, bare := readings[proxy], readings[Bare]
		r := Result{
			Workload: w.Name, Proxy: proxy,
			CPU:    figure(own, bare, func(r reading) float64 { return r.cpu }),
			Memory: figure(own, bare, func(r reading) float64 { return r.memory }),
		}
		if w.streams > 0 {
			r.OfStream = figure(own, bare, func(r reading) float64 { return r.ofStream })
		} else {
			r.Added = figure(own, bare, func(r reading) float64 { return r.added })
			r.AddedP99 = figure(own, bare, func(r reading) float64 { return r.addedP99 })
		}
		for _, got := range own {
			r.Requests += got.requests
		}
		results = append(results, r)
	}
	return results
}

// cells gives a figure's two columns, in a unit of the given size.
func (f *Figure) cells(unit float64, decimals int) string {
	if f == nil {
		return "-\t"
	}
	text := fmt.Sprintf("%.*f (%.*f to %.*f)\t", decimals, f.Median/unit, decimals, f.Min/unit, decimals, f.Max/unit)
	if f.Ratio != 0 {
		text += fmt.Sprintf("%.2fx", f.Ratio)
	}
	return text
}

// WriteTable prints the results for people.
func WriteTable(w io.Writer, results []Result) error {
	rows := "workload\tproxy\trequests\tCPU per request, µs\t\tadded to first token, ms\t\tat p99\t\tmemory, MB\t\tper stream, KB\n"
	for _, r := range results {
		rows += fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s\n", r.Workload, r.Proxy, r.Requests,
			r.CPU.cells(1, 0), r.Added.cells(1e3, 2), r.AddedP99.cells(1e3, 2), r.Memory.cells(1e6, 1), r.OfStream.cells(1e3, 1))
	}
	rows += "\nEach figure is the median of the rounds, with their range, and its ratio to bare Caddy.\n"
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, rows); err != nil {
		return err
	}
	return table.Flush()
}
