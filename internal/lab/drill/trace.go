package drill

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Trace is a recorded workload: at least two calls in order, the first at
// time zero and the last later.
type Trace []Call

const (
	azureHeader     = "TIMESTAMP,ContextTokens,GeneratedTokens"
	maxLine         = 1 << 20
	maxPromptTokens = 2_000_000
	maxOutputTokens = 100_000
	maxTraceSpan    = 90 * 24 * time.Hour
	maxNamedLines   = 5
)

// record is a trace line, before times are made relative.
type record struct {
	time time.Time
	call Call
}

// ReadTrace reads an Azure LLM inference trace (CSV) or a Mooncake one (JSON
// lines), told apart by the first line. Errors give name and the line number.
func ReadTrace(name string, r io.Reader) (Trace, error) {
	var (
		parse    func(string) (record, error)
		records  []record
		problems []error
		number   int
	)
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	for len(problems) < maxNamedLines && lines.Scan() {
		number++
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		switch {
		case line == "":
			continue
		case parse != nil:
		case strings.EqualFold(line, azureHeader):
			parse = parseAzure
			continue
		case strings.HasPrefix(line, "{"):
			parse = parseMooncake
		default:
			return nil, fmt.Errorf("%s:%d: expected the CSV header %s, or a Mooncake JSON object", name, number, azureHeader)
		}
		rec, err := parse(line)
		if err != nil {
			problems = append(problems, fmt.Errorf("%s:%d: %w", name, number, err))
		}
		records = append(records, rec)
	}
	if err := lines.Err(); err != nil {
		problems = append(problems, fmt.Errorf("%s:%d: %w", name, number+1, err))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return newTrace(name, records)
}

func newTrace(name string, records []record) (Trace, error) {
	slices.SortStableFunc(records, func(a, b record) int { return a.time.Compare(b.time) })
	trace := make(Trace, len(records))
	for i, rec := range records {
		trace[i] = rec.call
		trace[i].At = rec.time.Sub(records[0].time)
	}
	switch {
	case len(trace) == 0 || trace[len(trace)-1].At == 0:
		return nil, fmt.Errorf("%s: a trace needs at least two requests at different times", name)
	case trace[len(trace)-1].At > maxTraceSpan:
		return nil, fmt.Errorf("%s: the trace spans over 90 days; check its timestamps", name)
	}
	return trace, nil
}

func parseAzure(line string) (record, error) {
	fields := strings.Split(line, ",")
	if len(fields) != 3 {
		return record{}, fmt.Errorf("%d columns; expected %s", len(fields), azureHeader)
	}
	at, err := time.Parse(time.DateTime, fields[0])
	if err != nil {
		if at, err = time.Parse(time.DateTime+"Z07:00", fields[0]); err != nil {
			return record{}, fmt.Errorf("TIMESTAMP is %.40q; expected a time such as 2023-11-16 18:15:46.68", fields[0])
		}
	}
	prompt, promptErr := strconv.Atoi(strings.TrimSpace(fields[1]))
	output, outputErr := strconv.Atoi(strings.TrimSpace(fields[2]))
	if cmp.Or(promptErr, outputErr) != nil {
		return record{}, fmt.Errorf("token counts are %.20q and %.20q; expected whole numbers", fields[1], fields[2])
	}
	return newRecord(at, prompt, output, nil)
}

func parseMooncake(line string) (record, error) {
	var row struct {
		Millis *float64 `json:"timestamp"`
		Input  *int     `json:"input_length"`
		Output *int     `json:"output_length"`
		Blocks []uint64 `json:"hash_ids"`
	}
	if err := json.Unmarshal([]byte(line), &row); err != nil {
		return record{}, fmt.Errorf("not a Mooncake request: %w", err)
	}
	if row.Millis == nil || row.Input == nil || row.Output == nil {
		return record{}, errors.New("timestamp, input_length and output_length are all required")
	}
	if *row.Millis < 0 || *row.Millis > 1e14 {
		return record{}, fmt.Errorf("timestamp is %v; expected milliseconds from the start", *row.Millis)
	}
	return newRecord(time.UnixMicro(int64(*row.Millis*1000)), *row.Input, *row.Output, row.Blocks)
}

// newRecord raises a count of zero to one, since an empty answer has no first
// token to time.
func newRecord(at time.Time, prompt, output int, blocks []uint64) (record, error) {
	if prompt < 0 || prompt > maxPromptTokens {
		return record{}, fmt.Errorf("the prompt has %d tokens; expected 0 to %d", prompt, maxPromptTokens)
	}
	if output < 0 || output > maxOutputTokens {
		return record{}, fmt.Errorf("the answer has %d tokens; expected 0 to %d", output, maxOutputTokens)
	}
	return record{at, Call{PromptTokens: max(prompt, 1), OutputTokens: max(output, 1), Blocks: blocks}}, nil
}

// replay returns an endless source of calls: the trace over and over, one
// average gap apart.
func (t Trace) replay(speedup float64) func() Call {
	span := float64(t[len(t)-1].At)
	lap := span + span/float64(len(t)-1)
	var sent int
	return func() Call {
		call, laps := t[sent%len(t)], sent/len(t)
		sent++
		call.At = time.Duration((float64(call.At) + float64(laps)*lap) / speedup)
		return call
	}
}
