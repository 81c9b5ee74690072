package store

import (
	"hash/crc32"
	"time"
)

// DamagedKeep is how long a job stays after its record is found damaged, since its own Keep may be lost.
const DamagedKeep = 7 * 24 * time.Hour

// Checksum is the CRC-32C that is stored beside a record, a payload or a response.
// Zero stands for none, as in what was written before there were checksums.
type Checksum uint32

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Sum returns the checksum of data.
func Sum(data []byte) Checksum { return Checksum(crc32.Checksum(data, castagnoli)) }

// Admits reports whether data can be what the checksum was made from.
func (c Checksum) Admits(data []byte) bool { return c == 0 || c == Sum(data) }
