"""The RAND experiment's own question: do people see a doctor less when they share the cost?

    python examples/cost_sharing.py

Families were assigned to their plans at random. `study` holds an analyst's token and nothing else.
Its three answers spend a whole budget of ε = 1, and their intervals allow for sampling error.
"""

from accountant_server.cli.demo import temporary_server
from accountant_server.example import EXAMPLE
from privacy_accountant import Answer, Client

MEANS = "SELECT coinsurance > 0 AS shares_cost, AVG(doctor_visits) FROM visits GROUP BY 1"
ADJUSTED = "SELECT {}, coinsurance > 0 AS shares_cost, age, female FROM visits"


def show(label: str, answer: Answer, row: int) -> None:
    estimate, interval = answer.rows[row][-1], answer.intervals[row][-1]
    low, high = interval or (estimate, estimate)
    print(f"{label:<44}{estimate:6.2f}  ({low:.2f} to {high:.2f})")


def study(analyst: Client) -> None:
    means = analyst.query("hie", MEANS, share=0.1, population=True)
    visits = analyst.regress("hie", ADJUSTED.format("doctor_visits"), share=0.65)
    any_visit = analyst.regress("hie", ADJUSTED.format("doctor_visits > 0"), share=0.25)

    print("Each estimate has its 95% interval.")
    show("Visits a year with free care", means, 0)
    show("Visits a year with cost sharing", means, 1)
    show("Effect on visits, adjusted for age and sex", visits, 1)
    show("Effect on the log odds of any visit", any_visit, 1)
    for message in {w.message for each in (means, visits, any_visit) for w in each.warnings}:
        print(f"Note: {message}")


def main() -> None:
    with temporary_server() as steward:
        steward.create_dataset((EXAMPLE / "hie.toml").read_text(encoding="utf-8"))
        steward.load("hie", EXAMPLE / "visits.csv")
        token = steward.create_token("epidemiologist", role="analyst", datasets=["hie"])
        with Client(steward.address, token=token) as analyst:
            study(analyst)


if __name__ == "__main__":
    main()
