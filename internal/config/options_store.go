package config

// StoreOptions says where jobs, pins and drains are kept. It has exactly one field set.
type StoreOptions struct {
	// The path of a file for this instance alone. It may have {env.NAME} placeholders.
	File string `json:"file,omitempty"`
	// A Redis or Valkey server that several instances share.
	Redis *RedisOptions `json:"redis,omitempty"`
}

// RedisOptions says how to reach a Redis or Valkey server.
type RedisOptions struct {
	// redis://HOST:PORT/DB, or rediss:// for TLS. Its {env.NAME} and {file.PATH}
	// placeholders are read once, at load. Required.
	URL string `json:"url"`
	// Takes the same placeholders as a target's api_key. Default: the URL's, if any.
	Password string `json:"password,omitempty"`
	// The path of a PEM file with the authorities to trust. Default: the system's.
	CA string `json:"ca,omitempty"`
	// What every key starts with. Instances with the same prefix form one fleet. Default: "llm_failover".
	Prefix string `json:"prefix,omitempty"`
	// Has sentinels name the primary. The URL's host and port are then those of a sentinel.
	Sentinel *SentinelOptions `json:"sentinel,omitempty"`
	// The sentinels' own password, with placeholders as in password. It is read at load. Default: none.
	SentinelPassword string `json:"sentinel_password,omitempty"`
	// How many replicas must have a job before its caller gets 202. Default: none.
	WaitReplicas *int `json:"wait_replicas,omitempty"`
}

// SentinelOptions names a primary that Redis Sentinel watches.
type SentinelOptions struct {
	// The name under which the sentinels know the primary. Required.
	Name string `json:"name"`
	// The HOST:PORT of each sentinel besides the URL's.
	Addresses []string `json:"addresses,omitempty"`
}

// JobOptions limits async jobs.
type JobOptions struct {
	// The most jobs that are queued or running. Default: 10000.
	MaxCount *int `json:"max_count,omitempty"`
	// The most bytes of all kept jobs, finished ones too. Default: 1GiB.
	MaxBytes Size `json:"max_bytes,omitempty"`
	// How long a finished job's result is kept. Default: 24h.
	Keep Duration `json:"keep,omitempty"`
	// The most jobs that this instance runs at once. Default: 16.
	Workers *int `json:"workers,omitempty"`
}
