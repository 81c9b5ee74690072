package config

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func withTenants(tenants string) string { return app("", `,"tenants":{`+tenants+`}`) }

// wantHolders takes keys, each followed by its tenant's name or "".
func wantHolders(t *testing.T, r *Resolved, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		var got string
		if tenant := r.TenantByKey(pairs[i]); tenant != nil {
			got = tenant.Name
		}
		if got != pairs[i+1] {
			t.Errorf("key %q names %q, want %q", pairs[i], got, pairs[i+1])
		}
	}
}

func TestTenantSettings(t *testing.T) {
	t.Setenv("LLM_TEST_KEY", "two\n")
	r := mustResolve(t, `{"client_key_header":"x-tenant-key","classes":{"batch":{}},
		"targets":{"a":{"url":"http://127.0.0.1/v1","region":"eu","models":[{"name":"*"}]}},"tenants":{"staff":{},
		"acme":{"keys":["one","{env.LLM_TEST_KEY}","two"],"require":[{"key":"region","values":["eu"]}],"classes":["batch"],"models":["m","llama-*"]}}}`)
	acme, staff := r.Tenants["acme"], r.Tenants["staff"]
	equal(t, "header", r.ClientKeyHeader, "X-Tenant-Key")
	equal(t, "needs a key", r.NeedsKey(), true)
	equal(t, "requirements", acme.Requirements, []admission.Requirement{{Key: "region", Values: []string{"eu"}}})
	wantHolders(t, r, "one", "acme", "two", "acme", "", "", "on", "", "One", "", "staff", "", "{env.LLM_TEST_KEY}", "")
	for model, want := range map[string]bool{"m": true, "llama-3": true, "m2": false, "llama": false, "*": false, "": false} {
		equal(t, "acme and "+model, acme.AllowsModel(model), want)
		equal(t, "staff and "+model, staff.AllowsModel(model), true)
	}
	equal(t, "classes", []bool{acme.AllowsClass("batch"), acme.AllowsClass("default"), staff.AllowsClass("default")}, []bool{true, false, true})
}

func TestTenantsWithoutKeysNeedNone(t *testing.T) {
	r := mustResolve(t, app(`,"api_key":"passthrough"`, `,"tenants":{"staff":{}}`))
	equal(t, "needs a key", r.NeedsKey(), false)
	wantHolders(t, r, "", "", "staff", "")
}

func TestKeyInTwoTenantsIsFoundAtLoad(t *testing.T) {
	t.Setenv("LLM_TEST_KEY", "SECRET")
	_, err := resolveJSON(withTenants(`"a":{"keys":["SECRET"]},"b":{"keys":["{env.LLM_TEST_KEY}"]}`))
	refused(t, err, "tenant b: key 1 is also a key of tenant a")
}

func TestEmptyTenantListDoesNotAllowEverything(t *testing.T) {
	for want, tenant := range map[string]TenantOptions{"classes is empty": {Classes: []string{}}, "models is empty": {Models: []string{}}} {
		o := Options{Targets: Targets{"a": {URL: "http://127.0.0.1/v1", Models: []Model{{Name: "m"}}}}, Tenants: Tenants{"acme": tenant}}
		_, err := Resolve(&o)
		refused(t, err, want)
	}
}

const rotatingTenants = `"a":{"keys":["{file.a}"]},"b":{"keys":["{file.b}"]},"c":{"keys":["fixed"]}`

func TestTenantKeysRotate(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		rotate := func(a, b string) {
			write(t, "a", a)
			write(t, "b", b)
			time.Sleep(rereadInterval)
		}
		rotate("a1", "b1")
		r := mustResolve(t, withTenants(rotatingTenants))
		wantHolders(t, r, "a1", "a", "b1", "b", "fixed", "c")

		rotate("a2\r\n", "b1")
		wantHolders(t, r, "a1", "", "a2", "a", "b1", "b")
		rotate("a3", "b1")
		wantHolders(t, r, "a3", "a", "a2", "")
		rotate("b1", "a3")
		wantHolders(t, r, "b1", "a", "a3", "b")

		rotate("fixed", "a3")
		wantHolders(t, r, "b1", "", "fixed", "c")
		rotate("same", "same")
		wantHolders(t, r, "same", "", "a3", "")
		rotate("same", "b4")
		wantHolders(t, r, "same", "a", "b4", "b")

		rotate("", "b4")
		if err := os.Remove("b"); err != nil {
			t.Fatal(err)
		}
		wantHolders(t, r, "", "", " ", "", "same", "a", "b4", "b")
	})
}

func TestAKeyFileThatGivesNoKeyRevokesIt(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T){
		"emptied":   func(t *testing.T) { write(t, "a", " \r\n") },
		"two lines": func(t *testing.T) { write(t, "a", "# revoked\na1") },
		"deleted":   func(t *testing.T) { equal(t, "removing", os.Remove("a"), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			synctest.Test(t, func(t *testing.T) {
				write(t, "a", "a1")
				write(t, "b", "b1")
				r := mustResolve(t, withTenants(`"a":{"keys":["sk-{file.a}"]},"b":{"keys":["{file.b}"]}`))
				watch := func(d time.Duration) (changes []KeyFileChange) {
					for range d / rereadInterval {
						time.Sleep(rereadInterval)
						changes = append(changes, r.CheckKeyFiles()...)
					}
					return changes
				}
				equal(t, "changes while all is well", len(watch(time.Minute)), 0)

				spoil(t)
				equal(t, "changes during a slow rewrite", len(watch(2*time.Second)), 0)
				wantHolders(t, r, "sk-a1", "a")
				if changes := watch(8 * time.Second); len(changes) != 1 || changes[0].Tenant != "a" || !strings.HasPrefix(changes[0].Problem.Error(), "{file.a} ") {
					t.Errorf("the changes are %v", changes)
				}
				wantHolders(t, r, "sk-a1", "", "sk-", "", "b1", "b")

				write(t, "a", "a1")
				equal(t, "changes once it is back", watch(time.Second), []KeyFileChange{{Tenant: "a"}})
				wantHolders(t, r, "sk-a1", "a")

				// The first caller after a quiet hour gets no grace.
				spoil(t)
				time.Sleep(time.Hour)
				wantHolders(t, r, "sk-a1", "")
			})
		})
	}
}

func TestEveryCallerWithANewKeyIsKnownAtOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		write(t, "a", "old")
		write(t, "b", "other")
		r := mustResolve(t, withTenants(rotatingTenants))
		for i := range 50 {
			key := fmt.Sprint("key", i)
			write(t, "a", key)
			time.Sleep(rereadInterval)
			var callers sync.WaitGroup
			for range 4 {
				callers.Go(func() { wantHolders(t, r, key, "a", "other", "b", "wrong", "") })
			}
			callers.Wait()
		}
	})
}

func BenchmarkTenantByKey(b *testing.B) {
	b.Chdir(b.TempDir())
	for _, count := range []int{1, 5000} {
		var tenants []string
		for i := range count {
			if err := os.WriteFile(fmt.Sprint(i), fmt.Append(nil, "key", i), 0o600); err != nil {
				b.Fatal(err)
			}
			tenants = append(tenants, fmt.Sprintf(`"t%[1]d":{"keys":["{file.%[1]d}"]}`, i))
		}
		r, err := resolveJSON(withTenants(strings.Join(tenants, ",")))
		if err != nil {
			b.Fatal(err)
		}
		b.Run(fmt.Sprint(count, " key files"), func(b *testing.B) {
			for b.Loop() {
				r.TenantByKey("key0")
			}
		})
	}
}
