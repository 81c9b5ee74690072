package probes

import (
	"context"
	"strings"
	"time"
)

const (
	dependencyInterval = time.Second
	// dependencyRun is how many checks in a row it takes to change the verdict.
	dependencyRun = 2
)

func watchDependencies(ctx context.Context, options Options) {
	if len(options.DependsOn) == 0 {
		// An earlier configuration may have had some.
		options.Monitor.ReportDependency("", time.Now())
		return
	}
	previous, run := "", 0
	every(ctx, dependencyInterval, func() {
		failing := ""
		for _, url := range options.DependsOn {
			if _, err := fetch(ctx, options.Client.Get, url); err != nil {
				failing, _, _ = strings.Cut(url, "?") // the query may hold a key
				break
			}
		}
		run++
		if (failing == "") != (previous == "") {
			run = 1
		}
		previous = failing
		if run >= dependencyRun && ctx.Err() == nil {
			options.Monitor.ReportDependency(failing, time.Now())
		}
	})
}
