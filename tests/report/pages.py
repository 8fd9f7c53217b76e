"""Steps on the report's page that several test modules take."""


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("main")


def open_the_crash(page):
    page.get_by_label("empty_sum on qnn").click()
    return page.locator("#detail")
