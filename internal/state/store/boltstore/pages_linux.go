package boltstore

import (
	"syscall"

	bolt "go.etcd.io/bbolt"
)

// unmapPages leaves the file's pages to the system's cache, from which a later read maps them again.
func unmapPages(tx *bolt.Tx) {
	// This is advice, so a refusal does no harm.
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
}
