package durable

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
)

// spendStoreTime bounds each exchange, and so how long a start or an exit waits for a store that is down.
const spendStoreTime = time.Second

// followSpend keeps the ledger and the store in step. While no accepted configuration uses them, the last one's limits stand.
func (s *State) followSpend(ctx context.Context, book *spend.Book, current func(*State) (User, bool)) {
	for ticks := time.Tick(spend.ExchangeInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		user, ok := current(s)
		if ok {
			book = user.Book
		}
		s.exchangeSpend(ctx, book)
		if ok {
			for _, decision := range book.News(time.Now()) {
				user.OnDecision(decision)
			}
		}
	}
}

func (s *State) exchangeSpend(ctx context.Context, book *spend.Book) {
	bounded, cancel := context.WithTimeout(ctx, spendStoreTime)
	defer cancel()
	err := s.Spend.Exchange(bounded, book, time.Now())
	if ctx.Err() != nil {
		return
	}
	switch earlier := s.spendErr.Swap(&err); {
	case err != nil && *earlier == nil:
		s.log.Error("spend cannot be stored, so this instance keeps to its share of each limit", zap.Error(err))
	case err == nil && *earlier != nil:
		s.log.Info("spend is stored again")
	}
}
