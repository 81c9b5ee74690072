package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// replicaTimeout is how long a write waits for replicas.
const replicaTimeout = time.Second

// shortOfReplicas is a write that the primary has made, but too few replicas have confirmed.
type shortOfReplicas struct{ got, wanted int64 }

func (e shortOfReplicas) Error() string {
	return fmt.Sprintf("%d of the %d replicas that wait_replicas asks for had the job within %s", e.got, e.wanted, replicaTimeout)
}

// runReplicated runs a script, and fails beside its answer unless replicas have its writes.
// WAIT covers only its own connection, hence the pipeline.
func runReplicated(ctx context.Context, client *redis.Client, replicas int, script *redis.Script, keys []string, args []any) (*redis.Cmd, error) {
	pipeline := client.Pipeline()
	answer := script.Eval(ctx, pipeline, keys, args...)
	wait := pipeline.Do(ctx, "WAIT", replicas, replicaTimeout.Milliseconds())
	_, _ = pipeline.Exec(ctx) // each command holds its own error
	if got, _ := wait.Int64(); answer.Err() == nil && got < int64(replicas) {
		return answer, shortOfReplicas{got, int64(replicas)}
	}
	return answer, nil
}
