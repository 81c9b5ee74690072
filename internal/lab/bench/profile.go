package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// profile saves the plugin's CPU and heap profiles under the workload, or its heap with the streams open.
func (c contest) profile(ctx context.Context) error {
	seconds := int(math.Ceil(float64(c.Rounds) * c.Turn.Seconds()))
	length := time.Duration(seconds) * time.Second
	ctx, cancel := context.WithTimeout(ctx, length+hangTimeout)
	defer cancel()
	if err := os.MkdirAll(c.ProfileDir, 0o750); err != nil {
		return err
	}
	p, err := c.start(ctx, Plugin, c.upstream, true)
	if err != nil {
		return err
	}
	defer p.stop()
	save := func(kind, path string) error {
		return download(ctx, "http://"+p.admin+"/debug/pprof/"+path, filepath.Join(c.ProfileDir, c.workload.Name+"."+kind+".pprof"))
	}
	saveHeap := func() error { return save("heap", "heap?gc=1") }
	l := newLoad(p.address, c.workload)
	if c.workload.streams > 0 {
		return p.explain(l.hold(ctx, c.upstream, c.workload.streams, saveHeap))
	}
	if _, err := l.run(ctx, min(warmUp, 2*c.Turn)); err != nil {
		return p.explain(err)
	}
	saved := make(chan error, 1)
	go func() { saved <- save("cpu", fmt.Sprintf("profile?seconds=%d", seconds)) }()
	_, err = l.run(ctx, length)
	return p.explain(errors.Join(err, <-saved, saveHeap()))
}

func download(ctx context.Context, url, file string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("fetching a profile: status %d: %q", response.StatusCode, content)
	}
	return os.WriteFile(file, content, 0o600)
}
