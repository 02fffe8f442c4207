from fleettrust.evaluation.application import LoginRefused, logged_in

__all__ = ["LoginRefused", "logged_in"]
