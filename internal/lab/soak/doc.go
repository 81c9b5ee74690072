// Package soak holds only tests: they keep a real Caddy under load, with faults
// and reloads, and check every request, every answer and what is left afterwards.
//
//	go test ./internal/lab/soak -v -run Soak -soak.for 10m -soak.seed 7 -timeout 20m
//
// The seed fixes each client's requests and the order of the disturbances, but
// not how they interleave.
package soak
