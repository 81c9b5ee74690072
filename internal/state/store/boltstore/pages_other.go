//go:build !linux

package boltstore

import bolt "go.etcd.io/bbolt"

const initialMap = 0

func unmapPages(*bolt.Tx) {}
