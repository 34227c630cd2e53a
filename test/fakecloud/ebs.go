package fakecloud

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// BlockSize is that of every snapshot.
const BlockSize = 512 << 10

// Snapshot is an EBS snapshot.
type Snapshot struct {
	ID, Description string
	// Key is empty unless it is encrypted.
	Key     string
	GiB     int64
	Tags    map[string]string
	Started time.Time
	// Written holds its own blocks, and Blocks also those of its parent.
	Written, Blocks map[int64][]byte

	touched, ready time.Time
	broken         bool
}

// State is pending, completed or error.
func (s *Snapshot) State() string {
	switch {
	case s.ready.IsZero() && time.Since(s.touched) > time.Hour:
		return "error"
	case s.ready.IsZero() || time.Now().Before(s.ready):
		return "pending"
	case s.broken:
		return "error"
	}
	return "completed"
}

// Volume returns the first bytes of a volume that is made from it. An encrypted one has noise where nothing was written.
func (s *Snapshot) Volume(size int64, encrypted bool) []byte {
	volume := make([]byte, size)
	for at := int64(0); at < size; at += BlockSize {
		if block := s.Blocks[at/BlockSize]; block != nil {
			copy(volume[at:], block)
		} else if encrypted {
			copy(volume[at:], bytes.Repeat([]byte("\xa5noise\x5a\xc3"), BlockSize/8))
		}
	}
	return volume
}

// Snapshot returns nil if there is none of that id.
func (r *Region) Snapshot(id string) *Snapshot {
	if i := slices.IndexFunc(r.Snapshots, func(s *Snapshot) bool { return s.ID == id }); i >= 0 {
		return r.Snapshots[i]
	}
	return nil
}

var ebsPath = regexp.MustCompile(`^/snapshots(/completion)?(?:/(snap-\w+))?(/blocks)?(?:/(\d+))?$`)

func invalid(format string, args ...any) *refusal { return bad("ValidationException", format, args...) }

func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (c *call) ebs() *refusal {
	parts := ebsPath.FindStringSubmatch(c.request.URL.Path)
	if parts == nil {
		return notFound("UnknownOperationException", c.request.URL.Path)
	}
	index, _ := strconv.ParseInt(parts[4], 10, 64) // only some paths have one
	name, do := "ListSnapshotBlocks", c.listBlocks
	switch {
	case parts[2] == "":
		return c.cloud.run("ebs:StartSnapshot", jsonCodes, c.startSnapshot)
	case parts[1] != "":
		name, do = "CompleteSnapshot", c.completeSnapshot
	case c.request.Method == http.MethodPut:
		name, do = "PutSnapshotBlock", func(s *Snapshot) *refusal { return c.putBlock(s, index) }
	case parts[4] != "":
		name, do = "GetSnapshotBlock", func(s *Snapshot) *refusal { return c.getBlock(s, index) }
	}
	return c.cloud.run("ebs:"+name, jsonCodes, func() *refusal {
		switch s, reads := c.Snapshot(parts[2]), c.request.Method == http.MethodGet; {
		case s == nil || !c.cloud.listed(s.Started):
			return notFound("ResourceNotFoundException", parts[2])
		case reads && s.State() != "completed", !reads && (s.State() != "pending" || !s.ready.IsZero()):
			return invalid("%s is in the wrong state", s.ID)
		default:
			return do(s)
		}
	})
}

func (c *call) startSnapshot() *refusal {
	var input struct {
		VolumeSize                                            int64
		ClientToken, Description, ParentSnapshotID, KmsKeyArn string
		Encrypted                                             *bool
		Tags                                                  []struct{ Key, Value string }
	}
	err := json.Unmarshal(c.body, &input)
	s := &Snapshot{
		GiB: input.VolumeSize, Description: input.Description, Key: input.KmsKeyArn, Tags: map[string]string{},
		Started: time.Now(), touched: time.Now(), Written: map[int64][]byte{}, Blocks: map[int64][]byte{},
	}
	encrypted, parent := input.Encrypted != nil && *input.Encrypted, c.Snapshot(input.ParentSnapshotID)
	switch {
	case err != nil || s.GiB < 1 || s.GiB > 65536 || len(input.ClientToken) > 255 || len(s.Description) > 255:
		return invalid("a parameter is out of range")
	case s.Key != "" && (c.Key(s.Key) != s.Key || !encrypted && !c.EncryptByDefault):
		return invalid("KmsKeyArn needs Encrypted, and the ARN of a key in this region")
	case input.ParentSnapshotID == "":
		if encrypted || c.EncryptByDefault {
			s.Key = cmp.Or(s.Key, c.Key(defaultKey))
		}
	case parent == nil:
		return notFound("ResourceNotFoundException", input.ParentSnapshotID)
	case input.Encrypted != nil || s.Key != "" || parent.Key == "" && c.EncryptByDefault:
		return invalid("the encryption cannot differ from the parent's")
	case parent.State() != "completed" || parent.GiB > s.GiB:
		return invalid("the parent is not completed, or is larger")
	default:
		s.Key, s.Blocks = parent.Key, maps.Clone(parent.Blocks)
	}
	for _, tag := range input.Tags {
		s.Tags[tag.Key] = tag.Value
	}
	if len(s.Tags) > 0 && !c.cloud.allows("ec2:CreateTags") {
		return &jsonCodes.denied
	}
	answer, same := c.once(input.ClientToken, string(c.body), func() string {
		s.ID, c.Snapshots = c.cloud.id("snap-"), append(c.Snapshots, s)
		return fmt.Sprintf(`{"SnapshotId": %q, "Status": "pending", "BlockSize": %d, "StartTime": %d}`, s.ID, BlockSize, s.Started.Unix())
	})
	if !same {
		return &refusal{http.StatusConflict, "ConflictException", "the client token was used with other parameters"}
	}
	c.w.WriteHeader(http.StatusCreated)
	fmt.Fprint(c.w, answer)
	return nil
}

func (c *call) putBlock(s *Snapshot, index int64) *refusal {
	switch header := c.request.Header; {
	case len(c.body) != BlockSize || header.Get("X-Amz-Data-Length") != fmt.Sprint(BlockSize):
		return invalid("a block has %d bytes", BlockSize)
	case header.Get("X-Amz-Checksum-Algorithm") != "SHA256" || header.Get("X-Amz-Checksum") != checksum(c.body):
		return invalid("the checksum does not match")
	case index >= s.GiB<<30/BlockSize:
		return invalid("block %d is past the volume's end", index)
	}
	s.Written[index], s.Blocks[index], s.touched = c.body, c.body, time.Now()
	c.w.Header().Set("X-Amz-Checksum", checksum(c.body))
	c.w.WriteHeader(http.StatusCreated)
	return nil
}

func (c *call) completeSnapshot(s *Snapshot) *refusal {
	var digests []byte
	for _, index := range slices.Sorted(maps.Keys(s.Written)) {
		sum := sha256.Sum256(s.Written[index])
		digests = append(digests, sum[:]...)
	}
	header := c.request.Header
	wrongSum := header.Get("X-Amz-Checksum") != "" &&
		(header.Get("X-Amz-Checksum") != checksum(digests) || header.Get("X-Amz-Checksum-Aggregation-Method") != "LINEAR")
	// The real service takes the request, and fails the snapshot later.
	s.ready, s.broken = time.Now().Add(c.cloud.Takes), c.Broken || wrongSum ||
		header.Get("X-Amz-ChangedBlocksCount") != fmt.Sprint(len(s.Written))
	c.w.WriteHeader(http.StatusAccepted)
	fmt.Fprint(c.w, `{"Status": "pending"}`)
	return nil
}

func blockToken(s *Snapshot, index int64) string { return checksum(fmt.Append(nil, s.ID, index)) }

func (c *call) listBlocks(s *Snapshot) *refusal {
	indexes, next := page(&c.cloud.Weather, slices.Sorted(maps.Keys(s.Blocks)), c.request.URL.Query().Get("pageToken"))
	var blocks []string
	for _, index := range indexes {
		blocks = append(blocks, fmt.Sprintf(`{"BlockIndex": %d, "BlockToken": %q}`, index, blockToken(s, index)))
	}
	fmt.Fprintf(c.w, `{"BlockSize": %d, "Blocks": [%s], "NextToken": %q}`, BlockSize, strings.Join(blocks, ","), next)
	return nil
}

func (c *call) getBlock(s *Snapshot, index int64) *refusal {
	if s.Blocks[index] == nil || c.request.URL.Query().Get("blockToken") != blockToken(s, index) {
		return invalid("the block token is not valid")
	}
	c.w.Header().Set("X-Amz-Checksum", checksum(s.Blocks[index]))
	c.w.Header().Set("X-Amz-Checksum-Algorithm", "SHA256")
	_, _ = c.w.Write(s.Blocks[index]) // the client may hang up after the headers
	return nil
}
