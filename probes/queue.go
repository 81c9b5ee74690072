package probes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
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
		waiting, running, err := readQueue(ctx, options.Client.Get, options.MetricsURL)
		if err == nil {
			options.Monitor.ReportQueue(waiting, running, time.Now())
		} else if readable {
			options.report(ctx, fmt.Errorf("reading the queue gauges: %w", err))
		}
		readable = err == nil
	})
}

func readQueue(ctx context.Context, get getter, address string) (waiting, running int, err error) {
	page, err := fetch(ctx, get, address)
	if err != nil {
		return 0, 0, err
	}
	return readGauges(page)
}

// readGauges adds up the queues on a page, each of them once.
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
		if slices.Contains(waitingGauges, name) {
			waiting, found = waiting+sumOfQueues(family.GetMetric()), true
		} else {
			running += sumOfQueues(family.GetMetric())
		}
	}
	if !found {
		return 0, 0, errors.New("the page has no queue gauge of vLLM, SGLang, TGI or llama.cpp")
	}
	return waiting, running, nil
}

// sharingRanks are SGLang's labels for the workers behind one queue, each of which may report it.
// Only dp_rank tells queues apart, and with data-parallel attention a queue's first tp_rank is not 0.
var sharingRanks = []string{"tp_rank", "pp_rank", "moe_ep_rank"}

// sumOfQueues counts each queue once: by its total if it has one, and otherwise by its priorities.
func sumOfQueues(gauge []*dto.Metric) int {
	byQueue := make(map[string]map[string]int)
	for _, series := range gauge {
		var labels []string
		priority := ""
		for _, label := range series.GetLabel() {
			if name := label.GetName(); name == "priority" {
				priority = label.GetValue()
			} else if !slices.Contains(sharingRanks, name) {
				labels = append(labels, name+"="+label.GetValue())
			}
		}
		slices.Sort(labels)
		queue := strings.Join(labels, "\n")
		if byQueue[queue] == nil {
			byQueue[queue] = make(map[string]int)
		}
		length := 0
		if value := series.GetUntyped().GetValue(); value > 0 {
			length = int(min(value, 1e9))
		}
		byQueue[queue][priority] = max(byQueue[queue][priority], length)
	}
	sum := 0
	for _, byPriority := range byQueue {
		if total, given := byPriority[""]; given {
			sum += total
			continue
		}
		for _, length := range byPriority {
			sum += length
		}
	}
	return sum
}
