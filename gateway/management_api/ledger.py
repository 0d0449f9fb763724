"""The routes for support and chargeback: requests, totals and flushes. Their fields are those of `warmgate usage`."""

from datetime import UTC
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from drf_spectacular.utils import extend_schema_field
from rest_framework import exceptions, pagination, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from cachecore.admin.flushing import flush
from cachecore.admin.forms import INTERFACES, ScopeForm
from cachecore.admin.pages import FLUSH_ENTRIES, VIEW_ENTRIES
from gateway.ledger import exports, models, reports
from gateway.ledger.models import MONEY_COLUMNS, SUM_COLUMNS
from gateway.ledger.money import MoneyField, plain
from gateway.ledger.rows import Outcome
from gateway.management_api.base import MAX_PAGE_SIZE, PAGE_SIZE, ManagementView, Options, Unavailable
from models_config.schema.report import refuse

VIEW_REQUESTS = "ledger.view_request"
MAX_TOTALS = 100_000


def _text(help_text: str = "", **options: Any) -> Any:
    return serializers.CharField(required=False, help_text=help_text, **options)


@extend_schema_field({"type": "string", "format": "decimal", "description": "US dollars, exactly."})
class Money(serializers.ReadOnlyField):
    def to_representation(self, value: Decimal) -> str:
        return plain(value)


class RequestSerializer(serializers.ModelSerializer[models.Request]):
    class Meta:
        model = models.Request
        fields = exports.ROW_COLUMNS

    def build_standard_field(self, field_name: str, model_field: Any) -> Any:
        if isinstance(model_field, MoneyField):
            return Money, {"allow_null": True}
        return super().build_standard_field(field_name, model_field)


class TotalSerializer(serializers.Serializer[Any]):
    """It has the columns of the chosen groups, and all the sums."""

    def get_fields(self) -> dict[str, Any]:
        fields = {name: _text() for name in reports.total_columns(reports.GROUPS)}
        fields["key_id"] = serializers.IntegerField(required=False)
        sums = {name: Money() if name in MONEY_COLUMNS else serializers.IntegerField() for name in SUM_COLUMNS}
        return fields | sums | {"cost": Money(allow_null=True)}


class SelectionFilters(Options):
    since = serializers.DateTimeField(required=False, default_timezone=UTC, help_text="In UTC unless it has an offset.")
    until = serializers.DateTimeField(required=False, default_timezone=UTC, help_text="This moment itself is left out.")
    project = _text()
    key_id = serializers.IntegerField(required=False, min_value=0, max_value=2**63 - 1)
    user = _text(trim_whitespace=False)
    deployment = _text()
    upstream = _text()
    cause = serializers.ChoiceField(reports.CAUSES, required=False)
    outcome = serializers.ChoiceField([each.value for each in Outcome], required=False)


class UsageFilters(SelectionFilters):
    by = _text(f"Some of {','.join(reports.GROUPS)}.", default=reports.DAILY, allow_blank=True)


class NewestFirst(pagination.CursorPagination):
    """It needs no count of a large table, and a page does not shift when new rows arrive."""

    ordering = ("-time", "request_id")
    page_size, max_page_size, page_size_query_param = PAGE_SIZE, MAX_PAGE_SIZE, "limit"
    offset_cutoff = 100_000  # This bounds the rows that may share one moment.

    def paginate_queryset(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().paginate_queryset(*args, **kwargs)
        except ValidationError:  # The cursor holds no time.
            raise exceptions.NotFound(self.invalid_cursor_message) from None


class Requests(ManagementView):
    queryset, serializer_class, pagination_class = models.Request.objects.all(), RequestSerializer, NewestFirst
    needs, takes = {"list": [VIEW_REQUESTS], "retrieve": [VIEW_REQUESTS]}, {"list": SelectionFilters}
    lookup_url_kwarg = "id"

    def list(self, request: Request) -> Response:
        """List requests, the newest first."""
        return self.page_of(reports.Selection(**self.chosen).rows())

    def retrieve(self, request: Request, id: str) -> Response:
        """Read the request with this X-Warmgate-Request-Id."""
        return self.answer_with(self.get_object())


class Usage(ManagementView):
    serializer_class = TotalSerializer
    needs, takes = {"list": [VIEW_REQUESTS]}, {"list": UsageFilters}

    def list(self, request: Request) -> Response:
        """List totals of tokens and cost.

        Totals are kept by the hour and for good. Those by user come from the requests, and last only as long.
        """
        by = self.chosen.pop("by")
        try:
            report = reports.Report(reports.Selection(**self.chosen), by, MAX_TOTALS + 1)
        except ValueError as error:
            refuse(error.bound if isinstance(error, reports.OffTheHourError) else "by", str(error))
        if len(report.lines) > MAX_TOTALS:
            refuse("by", f"This makes over {MAX_TOTALS:,} totals. Ask for a shorter time.")
        response = self.page_of(report.lines)
        if report.notes:
            response.data["notes"] = report.notes
        return response


class FlushScopeSerializer(Options):
    deployment = _text()
    project = _text()
    interface = serializers.ChoiceField(INTERFACES, required=False)
    upstream = _text("Give its deployment too, unless no other has this id.")
    entry = _text("One entry's hash.")
    request = _text("A request's id, to flush its conversation. It stands alone.")
    cursor = serializers.IntegerField(required=False, help_text="From an answer whose flush was not complete.")


class FlushedSerializer(serializers.Serializer[Any]):
    entries = serializers.IntegerField()
    sessions = serializers.IntegerField()
    cursor = serializers.IntegerField(
        help_text="It is 0 if the flush is complete. Otherwise send it with the same body."
    )


class Flush(ManagementView):
    serializer_class = FlushedSerializer
    needs, takes = {"flush": [VIEW_ENTRIES, FLUSH_ENTRIES]}, {"flush": FlushScopeSerializer}

    def flush(self, request: Request) -> Response:
        """Flush pins and sessions.

        Each field narrows the flush, so `{}` flushes everything.
        """
        if request_id := self.chosen.pop("request", None):
            if self.chosen.keys() - {"cursor"}:
                refuse("request", "This cannot be combined with other fields.")
            row = models.Request.objects.filter(pk=request_id).first()
            if row is None or not (row.conversation and row.entry):
                refuse("request", "There is no such request, or it pinned nothing.")
            self.chosen |= {"conversation": row.conversation, "entry": row.entry}
        form = ScopeForm(self.chosen)
        if form.errors:
            raise exceptions.ValidationError({name: list(map(str, errors)) for name, errors in form.errors.items()})
        done = flush(request.user, *form.scope_and_cursor())
        if done.trouble:
            raise Unavailable(done.message)
        return self.answer_with(done)
