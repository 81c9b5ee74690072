package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

const (
	screenWidth = 100
	columnGap   = 2
)

// screen lays out plain text. All that it is given is made printable.
type screen struct{ lines []string }

func (s *screen) String() string { return strings.Join(s.lines, "\n") + "\n" }

// gap leaves an empty line between two parts.
func (s *screen) gap() {
	if len(s.lines) > 0 && s.lines[len(s.lines)-1] != "" {
		s.lines = append(s.lines, "")
	}
}

// para writes a label, and beside it text that wraps at the screen's width.
func (s *screen) para(label, format string, args ...any) {
	label = clip(printable(label), screenWidth/2)
	room := screenWidth - width(label)
	text := []rune(printable(fmt.Sprintf(format, args...)))
	for len(text) > room {
		end := room
		for end > 0 && text[end] != ' ' {
			end--
		}
		next := end + 1
		if end == 0 {
			end, next = room, room
		}
		s.lines = append(s.lines, label+string(text[:end]))
		label, text = strings.Repeat(" ", width(label)), text[next:]
	}
	s.lines = append(s.lines, label+string(text))
}

// table writes columns side by side. Those that do not fit go into a further
// table, which repeats the first column.
func (s *screen) table(columns [][]string) {
	first := padded(columns[0])
	for rest := columns[1:]; len(rest) > 0; {
		rows := slices.Clone(first)
		for taken := 0; len(rest) > 0; taken, rest = taken+1, rest[1:] {
			column := padded(rest[0])
			if taken > 0 && width(rows[0])+width(column[0]) > screenWidth {
				break
			}
			for i := range rows {
				rows[i] += column[i]
			}
		}
		for _, row := range rows {
			s.lines = append(s.lines, strings.TrimRight(row, " "))
		}
		s.gap()
	}
}

// padded gives a column's cells one width, with the gap before each.
func padded(column []string) []string {
	cells, widest := make([]string, len(column)), 0
	for i, cell := range column {
		cells[i] = clip(printable(cell), screenWidth/2-columnGap)
		widest = max(widest, width(cells[i]))
	}
	for i, cell := range cells {
		cells[i] = fmt.Sprintf("%*s%-*s", columnGap, "", widest, cell)
	}
	return cells
}

func width(text string) int { return utf8.RuneCountInString(text) }

// clip cuts from the middle, since names often differ only at their end.
func clip(text string, most int) string {
	runes := []rune(text)
	if len(runes) <= most {
		return text
	}
	head := (most - 3) / 2
	return string(runes[:head]) + "..." + string(runes[len(runes)-(most-3-head):])
}

// printable spells out control characters and the marks that reorder text, so that a terminal cannot act on them.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// printJSON writes a valid document with the same meaning, and nothing that a terminal would act on.
func printJSON(w io.Writer, document []byte, oneLine bool) error {
	var compact, out bytes.Buffer
	if err := json.Compact(&compact, document); err != nil {
		return err
	}
	var escaped []byte
	for _, r := range compact.String() {
		if strconv.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	if oneLine {
		out.Write(escaped)
	} else if err := json.Indent(&out, escaped, "", "  "); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w, out.String())
	return err
}

// brief keeps as much of a time as a reader can use.
func brief(d time.Duration) string {
	switch {
	case d.Abs() >= 10*time.Second:
		d = d.Round(time.Second)
	case d.Abs() >= time.Second:
		d = d.Round(10 * time.Millisecond)
	default:
		d = d.Round(time.Millisecond)
	}
	return d.String()
}

func briefMillis(m telemetry.Millis) string { return brief(m.Duration()) }

// ago is the time between two readings of the server's clock.
func ago(then, now time.Time) string { return max(0, now.Sub(then)).Round(time.Second).String() }

// someOf lists the first few names, and counts the rest.
func someOf(names []string) string {
	const most = 8
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// fit keeps the top, where the alerts are, from scrolling away.
func (s *screen) fit(height int) {
	if kept := max(height-1, 1); len(s.lines) > kept+1 {
		s.lines = append(s.lines[:kept], fmt.Sprintf("(%d more lines need a taller window)", len(s.lines)-kept))
	}
}

// terminalHeight is 0 for anything but a terminal.
func terminalHeight(w io.Writer) (height int) {
	if file, ok := w.(*os.File); ok {
		_, height, _ = term.GetSize(int(file.Fd()))
	}
	return height
}

func writeIndented[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// counted writes a number with its noun.
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
