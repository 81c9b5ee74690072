package cli

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
)

func writeTable(w io.Writer, results []drill.Result) error {
	rows := "incident\tproxy\trequests\tmissed\tlost\tp50\tp95\tp99\tlongest wait\tlongest pause\tattempts\tlocal\troute changes\thome after\town lag\n"
	for _, r := range results {
		rows += fmt.Sprintf("%s\t%s\t%d\t%.1f%%\t%s\t%s\t%s\t%s\t%.1fs\t%.1fs\t%.3f\t%.1f%%\t%d\t%s\t%.0fms\n",
			r.Incident, r.Proxy, r.Requests, r.MissedPercent, lostCell(r),
			formatOr(r.P50Millis, "%.0fms", "never"), formatOr(r.P95Millis, "%.0fms", "never"), formatOr(r.P99Millis, "%.0fms", "never"),
			r.LongestWaitSeconds, r.LongestPauseSeconds, r.AttemptsPerRequest, r.LocalPercent, r.RouteChanges, formatOr(r.HomeSeconds, "%.1fs", "not seen"), r.LagMillis)
	}
	rows += batchRows(results)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, rows); err != nil {
		return err
	}
	return table.Flush()
}

func lostCell(r drill.Result) string {
	if r.Garbled > 0 {
		return fmt.Sprintf("%d (%d garbled)", r.Lost, r.Garbled)
	}
	return fmt.Sprint(r.Lost)
}

// batchRows is a second table, or nothing.
func batchRows(results []drill.Result) (rows string) {
	for _, r := range results {
		if b := r.Batch; b != nil {
			rows += fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%d\t%d\t%s\t%d\n",
				r.Incident, r.Proxy, b.Requests, b.Live, b.Jobs, b.Lost, b.JobsCompleted, formatOr(b.DoneSeconds, "%.1fs", "-"), b.FailedOutside)
		}
	}
	if rows == "" {
		return ""
	}
	return "\nincident\tproxy\tbatch requests\tlive\tjobs\tlost\tjobs completed\tall done after\tfailed outside\n" + rows
}

func formatOr(value *float64, format, absent string) string {
	if value == nil {
		return absent
	}
	return fmt.Sprintf(format, *value)
}

// drillReport carries the settings beside the results, so that a saved report
// can be reproduced.
type drillReport struct {
	Settings reportedSettings `json:"settings"`
	Results  []reportedResult `json:"results"`
}

// reportedResult has settings too, since some incidents bring their own.
type reportedResult struct {
	drill.Result
	Settings reportedSettings `json:"settings"`
}

// reportedSettings are named and written as their flags are.
type reportedSettings struct {
	Rate       float64      `json:"rate,omitempty"`
	Trace      string       `json:"trace,omitempty"`
	Speedup    float64      `json:"speedup,omitempty"`
	Seed       uint64       `json:"seed"`
	Metric     drill.Metric `json:"metric"`
	Objective  string       `json:"objective"`
	FirstToken string       `json:"first_token"`
	Answer     string       `json:"answer"`
	Calm       string       `json:"calm"`
	Incident   string       `json:"incident"`
	Recovery   string       `json:"recovery"`
	Gauges     bool         `json:"gauges"`
	Defaults   bool         `json:"defaults"`
}

func writeJSON(w io.Writer, f drillFlags, results []drill.Result) error {
	report := drillReport{Settings: f.reported(f.settings)}
	for _, result := range results {
		report.Results = append(report.Results, reportedResult{result, f.reported(result.Settings)})
	}
	return writeIndented(w, report)
}

func (f *drillFlags) reported(s drill.Settings) reportedSettings {
	settings := reportedSettings{
		Seed: s.Seed, Metric: s.Metric, Objective: s.Objective.String(), FirstToken: s.FirstToken.String(), Answer: s.Answer.String(),
		Calm: s.Calm.String(), Incident: s.Incident.String(), Recovery: s.Recovery.String(),
		Gauges: s.Gauges, Defaults: s.PluginDefaults,
	}
	if s.Trace != nil {
		settings.Trace, settings.Speedup = f.trace, s.Speedup
	} else {
		settings.Rate = s.Rate
	}
	return settings
}
