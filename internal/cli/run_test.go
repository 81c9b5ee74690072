package cli

import (
	"strings"
	"testing"
)

func TestRunHoldsKeysOnAnOpenAddressOnlyWhenAllowed(t *testing.T) {
	t.Setenv("LLM_KEY_1", "secret")
	run := strings.Fields("run --to http://127.0.0.1:1/v1 --model m --listen :0")
	if _, err := execute(t, run...); err == nil || !strings.Contains(err.Error(), "--allow-anonymous") {
		t.Errorf("without the flag: %v", err)
	}
	if config, err := execute(t, append(run, "--allow-anonymous", "--print-config")...); err != nil || !strings.Contains(config, "allow_anonymous") {
		t.Errorf("with the flag: %v\n%s", err, config)
	}
}
