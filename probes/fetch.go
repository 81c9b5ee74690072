package probes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	// fetchTimeout also ends the scrape of a llama.cpp whose threads are all streaming.
	fetchTimeout = 2 * time.Second
	maxPageBytes = 8 << 20
)

// getter fetches what is at an address.
type getter func(ctx context.Context, address string) (*http.Response, error)

// fetch returns the body of a page that answers 2xx.
func fetch(ctx context.Context, get getter, address string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	response, err := get(ctx, address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes))
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("status %d", response.StatusCode)
	}
	return page, err
}
