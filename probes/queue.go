package probes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const scrapeInterval = 500 * time.Millisecond

var (
	waitingGauges = []string{"vllm:num_requests_waiting", "sglang:num_queue_reqs", "tgi_queue_size", "llamacpp:requests_deferred"}
	runningGauges = []string{"vllm:num_requests_running", "sglang:num_running_reqs", "tgi_batch_current_size", "llamacpp:requests_processing"}
)

func watchQueue(ctx context.Context, options Options) {
	readable := true
	every(ctx, scrapeInterval, func() {
		page, err := fetch(ctx, options.Client, options.MetricsURL)
		var waiting, running int
		if err == nil {
			waiting, running, err = readGauges(page)
		}
		if err == nil {
			options.Router.ReportQueue(options.Target, waiting, running, time.Now())
		} else if readable && ctx.Err() == nil && options.OnError != nil {
			options.OnError(fmt.Errorf("reading the queue gauges: %w", err))
		}
		readable = err == nil
	})
}

// readGauges adds up the series of each engine and model. Of the ranks that
// share one SGLang queue, only the first counts.
func readGauges(page []byte) (waiting, running int, err error) {
	// The rest of the page is mostly histograms, which would cost a hundred times as much to parse.
	var wanted []byte
	for line := range bytes.Lines(page) {
		name := string(line[:max(0, bytes.IndexAny(line, "{ "))])
		if slices.Contains(waitingGauges, name) || slices.Contains(runningGauges, name) {
			wanted = append(append(wanted, bytes.TrimSpace(line)...), '\n')
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(wanted))
	if err != nil {
		return 0, 0, err
	}
	found := false
	for name, family := range families {
		total := &running
		if slices.Contains(waitingGauges, name) {
			total, found = &waiting, true
		}
		for _, series := range family.GetMetric() {
			copied := false
			for _, label := range series.GetLabel() {
				copied = copied || (label.GetName() == "tp_rank" || label.GetName() == "pp_rank") && label.GetValue() != "0"
			}
			if value := series.GetUntyped().GetValue(); !copied && value > 0 {
				*total += int(min(value, 1e9))
			}
		}
	}
	if !found {
		return 0, 0, errors.New("the page has no queue gauge of vLLM, SGLang, TGI or llama.cpp")
	}
	return waiting, running, nil
}
