package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func mustSecret(t *testing.T, written string) *Secret {
	t.Helper()
	secret, err := NewSecret(written)
	if err != nil {
		t.Fatal(err)
	}
	return secret
}

func TestSecretPlaceholders(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	write(t, file, "\uFEFF from-file\r\n")
	t.Setenv("LLM_TEST_KEY", "from-env\n")
	t.Setenv("LLM_TEST_NESTED", "{file."+file+"}")
	for written, want := range map[string]string{
		"literal$1":                              "literal$1",
		`{"retry":{"attempts":1}}`:               `{"retry":{"attempts":1}}`,
		"Bearer {env.LLM_TEST_KEY}":              "Bearer from-env",
		"{env.LLM_TEST_KEY}:{file." + file + "}": "from-env:from-file",
		"{env.LLM_TEST_NESTED}":                  "{file." + file + "}",
	} {
		equal(t, written, mustSecret(t, written).Value(), want)
	}
	equal(t, "printed", fmt.Sprint(mustSecret(t, "SECRET")), "[secret]")
}

func TestSecretFileRotates(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	synctest.Test(t, func(t *testing.T) {
		write(t, file, "one\n")
		secret := mustSecret(t, "{file."+file+"}")
		before := "one"
		for _, step := range []struct{ content, want string }{
			{"two\n", "two"}, {"", "two"}, {" \n", "two"}, {"a\nb", "two"}, {"a\x00", "two"}, {"six", "six"},
		} {
			write(t, file, step.content)
			time.Sleep(rereadInterval - time.Nanosecond)
			equal(t, fmt.Sprintf("just after %q", step.content), secret.Value(), before)
			time.Sleep(time.Nanosecond)
			equal(t, fmt.Sprintf("a second after %q", step.content), secret.Value(), step.want)
			before = step.want
		}
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
		time.Sleep(rereadInterval)
		equal(t, "after removal", secret.Value(), "six")
	})
}

func TestSecretIsReadWhileItRotates(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	synctest.Test(t, func(t *testing.T) {
		write(t, file, "a")
		secret := mustSecret(t, "{file."+file+"}")
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() {
				for range 100 {
					time.Sleep(rereadInterval)
					if value := secret.Value(); value != "a" && value != "b" {
						t.Errorf("read %q", value)
					}
				}
			})
		}
		for i := range 100 {
			time.Sleep(rereadInterval)
			write(t, file, string("ab"[i%2]))
		}
		readers.Wait()
	})
}

func TestUnusableSecretsAreRefusedOnlyAtResolve(t *testing.T) {
	dir := t.TempDir()
	file := func(name, content string) string {
		write(t, filepath.Join(dir, name), content)
		return "{file." + filepath.Join(dir, name) + "}"
	}
	t.Setenv("LLM_TEST_BLANK", " ")
	t.Setenv("LLM_TEST_LINES", "SECRET\nSECRET")
	for written, want := range map[string]string{
		"{env.LLM_TEST_UNSET}":                        "is unset or empty",
		"SECRET {env.LLM_TEST_BLANK}":                 "is unset or empty",
		"{env.LLM_TEST_LINES}":                        "has several lines",
		"{file." + dir + "}":                          "is not a regular file",
		"{file." + dir + "/missing}":                  "cannot be read",
		file("empty", "\n"):                           "is empty",
		file("utf16", "\xff\xfeS\x00E\x00"):           "one line of UTF-8",
		file("huge", strings.Repeat("SECRET", 20000)): "is over 64KiB",
	} {
		o := Options{Targets: Targets{"a": {URL: "http://127.0.0.1/v1", Models: []Model{{Name: "m"}}, APIKey: written}}}
		if _, err := Outline(&o); err != nil {
			t.Errorf("Outline read %s: %v", written, err)
		}
		_, err := Resolve(&o)
		refused(t, err, "target a: api_key: {")
		refused(t, err, want)
	}
}
