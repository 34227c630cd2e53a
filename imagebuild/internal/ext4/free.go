package ext4

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Only the line of a group is indented.
var freeLine = regexp.MustCompile(`(?m)^ +Free blocks: (.+)$`)

// Free lists the ranges of the disk that the file system has given to nothing, in order, each by its start and end in bytes.
func (f FS) Free(ctx context.Context) (ranges [][2]int64, err error) {
	usage, err := f.Usage()
	if err != nil {
		return nil, err
	}
	cmd := tool.Command(ctx, "dumpe2fs", fmt.Sprintf("./%s?offset=%d", filepath.Base(f.Disk), f.Offset))
	cmd.Dir = filepath.Dir(f.Disk)
	out, err := tool.Output(cmd)
	if err != nil {
		return nil, err
	}
	for _, line := range freeLine.FindAllStringSubmatch(out, -1) {
		for span := range strings.SplitSeq(line[1], ", ") {
			from, to, isRange := strings.Cut(span, "-")
			if !isRange {
				to = from
			}
			first, errFirst := strconv.ParseInt(from, 10, 64)
			last, errLast := strconv.ParseInt(to, 10, 64)
			if errFirst != nil || errLast != nil {
				return nil, fmt.Errorf("dumpe2fs lists %q as free blocks", span)
			}
			start, end := f.Offset+first*usage.BlockSize, f.Offset+(last+1)*usage.BlockSize
			if n := len(ranges) - 1; n >= 0 && ranges[n][1] == start {
				ranges[n][1] = end
			} else {
				ranges = append(ranges, [2]int64{start, end})
			}
		}
	}
	return ranges, nil
}
