package boltstore

import (
	"strconv"
	"syscall"

	bolt "go.etcd.io/bbolt"
)

// initialMap takes address space only: 2 GiB where there is plenty. Each time that bbolt
// outgrows its map, it copies every value of the transaction, for which nobody is charged.
const initialMap = (strconv.IntSize / 64) << 31

// unmapPages leaves the file's pages to the system's cache, from which a later read maps them again.
func unmapPages(tx *bolt.Tx) {
	// This is advice, so a refusal does no harm.
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
}
