package probes

import "testing"

func TestEachOfSGLangsQueuesIsCountedOnce(t *testing.T) {
	for name, test := range map[string]struct {
		page    string
		waiting int
	}{
		"data-parallel attention": {`sglang:num_queue_reqs{tp_rank="0",dp_rank="0"} 0
sglang:num_queue_reqs{tp_rank="1",dp_rank="1"} 50`, 50},
		"every scheduler reports": {`sglang:num_queue_reqs{tp_rank="0",dp_rank="0",moe_ep_rank="0"} 3
sglang:num_queue_reqs{dp_rank="0",tp_rank="1",moe_ep_rank="1"} 3
sglang:num_queue_reqs{tp_rank="2",dp_rank="1",moe_ep_rank="2"} 4
sglang:num_queue_reqs{tp_rank="3",dp_rank="1",moe_ep_rank="3"} 4`, 7},
		"pipeline stages": {`sglang:num_queue_reqs{pp_rank="0"} 5
sglang:num_queue_reqs{pp_rank="1"} 5`, 5},
		"priorities and their total": {`sglang:num_queue_reqs{priority="1"} 2
sglang:num_queue_reqs{priority=""} 6
sglang:num_queue_reqs{priority="9"} 4`, 6},
		"priorities without a total": {`sglang:num_queue_reqs{priority="1"} 2
sglang:num_queue_reqs{priority="9"} 4`, 6},
	} {
		if waiting, _, err := readGauges([]byte(test.page)); err != nil || waiting != test.waiting {
			t.Errorf("%s: %d waiting, want %d: %v", name, waiting, test.waiting, err)
		}
	}
}
