# Example Prometheus rules. Scrape each replica's --metrics-address under the job "accountant".
groups:
  - name: accountant
    rules:
      - alert: AccountantDown
        expr: up{job="accountant"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: AccountantLedgerUnavailable
        expr: accountant_healthy == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot write to the ledger, so it approves nothing."

      - alert: AccountantLedgerBehind
        expr: max by (dataset) (accountant_ledger_behind) == 1
        labels: { severity: page }
        annotations:
          summary: >-
            The ledger of {{ $labels.dataset }} has lost entries, or its mark is missing or damaged.
            Find out why, then run `accountant audit reconcile`.

      - alert: AccountantInternalErrors
        expr: sum(increase(accountant_requests_total{outcome="INTERNAL"}[10m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: Calls end in internal errors. The log has the place.

      - alert: AccountantErrorsInBatches
        expr: >-
          sum by (outcome)
          (increase(accountant_batch_refusals_total{outcome=~"INTERNAL|UNAVAILABLE"}[10m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Releases fail with {{ $labels.outcome }} inside batches that count as OK."

      - alert: AccountantCallerSuspended
        expr: max(accountant_suspended_callers) > 0
        labels: { severity: ticket }
        annotations:
          summary: >-
            A caller's queries kept passing their limits, and it may read no more rows.
            `accountant token list` shows who.

      - alert: AccountantShedding
        expr: >-
          sum(rate(accountant_requests_total{outcome="UNAVAILABLE"}[5m]))
          / sum(rate(accountant_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: More than 5% of calls are refused as unavailable.

      - alert: AccountantSlowReleases
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(accountant_request_seconds_bucket{method="Release"}[5m]))) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: One release in a hundred takes more than 250 ms.

      - alert: AccountantQueriesFailing
        expr: sum(increase(accountant_requests_total{outcome="MEASUREMENT_FAILED"}[15m])) > 3
        labels: { severity: ticket }
        annotations:
          summary: Queries are charged and then fail. Check the limits on time and memory.

      - alert: AccountantBadTokens
        expr: sum(increase(accountant_requests_total{outcome="UNAUTHENTICATED"}[10m])) > 100
        labels: { severity: ticket }
        annotations:
          summary: Many calls carry a missing, expired or revoked token.

      - alert: AccountantBudgetLow
        expr: min by (dataset) (accountant_budget_remaining_ratio) < 0.1
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.dataset }} has less than a tenth of its budget left."
