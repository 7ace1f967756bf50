"""Recognises a control or a request that pays, orders or deletes."""

import re
from urllib.parse import urlsplit

_CAPTION = re.compile(
    r"\b(pay|buy|purchase(?! history)|donate|subscribe|transfer|withdraw|send money|checkout now"
    r"|(order|book|reserve|rent|upgrade) now|^(pre-?)?order$"
    r"|(place|confirm|complete|submit|make|send|finish|authori[sz]e)( (a|my|the|your))?"
    r" (order|payment|booking|reservation|checkout|bid)"
    r"|delete|erase|destroy|(close|cancel|remove)( (my|the|your))? (account|order|subscription)"
    r"|kaufen|bezahlen|bestellen|zahlen|löschen|payer|acheter|commander|supprimer"
    r"|pagar|comprar|eliminar|excluir|paga|acquista|elimina|оплатить|купить|удалить)\b"
    r"|支付|付款|购买|購買|下单|提交订单|转账|删除|刪除|購入|支払|注文を確定|削除|결제|구매|삭제",
    re.IGNORECASE,
)
_STEP_OF_A_PATH = re.compile(
    r"pay(ments?|mentintents?|now)?|buy(now)?|purchases?|charges?|checkout|(place|submit|confirm)?orders?"
    r"|donate|transfers?|delete|destroy"
)
_CARRIES_OUT = re.compile(r"/(confirm|complete|submit|create|place|process|capture|cancel)$")
_DELETING_LINK = re.compile(r"/(delete|destroy)(\.(php|aspx?|jsp|cgi))?(/\d+)?/?$")
_WORDS_IN_A_BUTTON = 6


def caption_commits(caption: str, is_link: bool) -> bool:
    """Return whether a control's caption says that it pays, orders or deletes.

    A link with a long caption is a headline or a product, such as "Kettles to buy this year".
    """
    words = caption.split()
    if is_link and len(words) > _WORDS_IN_A_BUTTON:
        return False
    return bool(_CAPTION.search(" ".join(words)))


def request_commits(method: str, url: str) -> bool:
    """Return whether an HTTP request seems to pay, order or delete.

    It is judged by its method, and by the last step of its path that is not an id, such as `orders`
    in /orders/17.
    """
    _, _, path, query, _ = urlsplit(url.lower())
    if method in ("GET", "HEAD", "OPTIONS"):
        # Some sites delete by a link, whose address a model can open without pressing it.
        return bool(_DELETING_LINK.search(path) and re.search(r"/\d+(/|$)|=\d", f"{path}/{query}"))
    steps = [step for step in path.split("/") if not re.search(r"\d|^$", step)]
    named = _CARRIES_OUT.sub("", re.sub(r"\.\w+$|[-_]", "", "/".join(steps)))
    return method == "DELETE" or bool(_STEP_OF_A_PATH.fullmatch(named.rpartition("/")[2]))
