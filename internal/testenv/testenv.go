// Package testenv finds what tests need from outside the repository.
//
// A missing prerequisite skips the test on a developer's machine. Under
// CI=true it fails the test, so that a green run means that everything ran.
// The one exception is the folder "shared", which cannot be installed.
package testenv

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// Shared returns the path of rel, written with forward slashes, under the
// folder "shared" beside the repository root. Without that folder the test
// skips. If the folder lacks rel, it ends the test as [Missing] does.
func Shared(t testing.TB, rel string) string {
	t.Helper()
	shared := filepath.Join(filepath.Dir(Root(t)), "shared")
	if _, err := os.Stat(shared); errors.Is(err, fs.ErrNotExist) {
		t.Skip("needs the folder shared beside the repository, for " + rel)
	}
	path := filepath.Join(shared, filepath.FromSlash(rel))
	if _, err := os.Stat(path); err != nil {
		Missing(t, "needs shared/"+rel+" beside the repository: "+err.Error())
	}
	return path
}

// Missing ends a test that lacks a prerequisite: it skips, or fails when
// CI=true. The reason should say what is needed and how to supply it.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s (with CI=true, a missing prerequisite is a failure)", reason)
	}
	t.Skip(reason)
}

// Root returns the repository root: the nearest directory above the test's
// own that holds this package. A search for go.mod would stop at a nested module.
func Root(t testing.TB) string {
	t.Helper()
	start, err := os.Getwd()
	if err != nil {
		t.Fatalf("finding the repository root: %v", err)
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testenv", "testenv.go")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("%s is not inside the repository", start)
		}
	}
}
