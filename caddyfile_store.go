package llmfailover

import "github.com/caddyllmfailover/caddy-llm-failover/internal/config"

func storeOption(field **config.StoreOptions) blockOption {
	const usage = "store file|redis PATH|URL"
	return blockOption{usage: usage, nests: true, private: true, parse: func(s statement, at place) error {
		switch kind, where := s.args[0], s.args[1]; {
		case kind == "redis":
			r := &config.RedisOptions{URL: where}
			*field = &config.StoreOptions{Redis: r}
			return parseBlock(s, at.mark(s, kind), []blockOption{
				{usage: "password PASSWORD", private: true, parse: setText(&r.Password)},
				{usage: "ca FILE", parse: setText(&r.CA)},
				{usage: "prefix NAME", parse: setText(&r.Prefix)},
				{usage: "sentinel NAME [ADDRESS...]", parse: func(s statement, _ place) error {
					r.Sentinel = &config.SentinelOptions{Name: s.args[0], Addresses: s.args[1:]}
					return nil
				}},
				{usage: "sentinel_password PASSWORD", private: true, parse: setText(&r.SentinelPassword)},
				{usage: "wait_replicas N", parse: setOptionalInt(&r.WaitReplicas)},
			})
		case kind != "file":
			// The word is not shown, as it may be the URL.
			return s.errorf("store is neither file nor redis, which serves for Valkey too; write: %s", usage)
		case s.hasBlock:
			return s.errorf("store file takes no block; write: store file PATH")
		case where == "":
			return s.errorf("store file is empty; give it a path, or remove the line")
		default:
			*field = &config.StoreOptions{File: where}
			return nil
		}
	}}
}

func jobsOption(field **config.JobOptions) blockOption {
	return blockOption{usage: "jobs", nests: true, parse: func(s statement, at place) error {
		j := new(config.JobOptions)
		*field = j
		return parseBlock(s, at, []blockOption{
			{usage: "max_count N", parse: setOptionalInt(&j.MaxCount)},
			{usage: "max_bytes SIZE", parse: setText(&j.MaxBytes)},
			{usage: "keep DURATION", parse: setText(&j.Keep)},
			{usage: "workers N", parse: setOptionalInt(&j.Workers)},
		})
	}}
}
