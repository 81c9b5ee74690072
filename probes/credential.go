package probes

import (
	"context"
	"time"
)

// credentialInterval can be short, since asking waits for nothing.
const credentialInterval = 100 * time.Millisecond

func watchCredential(ctx context.Context, options Options) {
	if options.CredentialProblem == nil {
		// An earlier configuration may have had credentials.
		options.Monitor.ReportCredential("", time.Now())
		return
	}
	every(ctx, credentialInterval, func() { options.Monitor.ReportCredential(options.CredentialProblem(), time.Now()) })
}
